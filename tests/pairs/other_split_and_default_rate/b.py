import lightning as L
import torch
import torch.nn.functional as F
from sklearn.datasets import load_iris
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler
from torch import nn, optim
from torch.utils.data import DataLoader, Subset, TensorDataset


class Flowers(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.stack = nn.Sequential(nn.Linear(4, 12), nn.ReLU(), nn.Linear(12, 3))

    def training_step(self, batch, batch_idx):
        return F.cross_entropy(self.stack(batch[0]), batch[1])

    def validation_step(self, batch, batch_idx):
        self.log("val/loss", F.cross_entropy(self.stack(batch[0]), batch[1]))

    def configure_optimizers(self):
        return optim.Adam(self.parameters())


raw = load_iris()
inputs = torch.as_tensor(StandardScaler().fit_transform(raw.data), dtype=torch.float32)
targets = torch.from_numpy(raw.target)
parts = train_test_split(range(150), test_size=30, random_state=0)
train, val = (DataLoader(Subset(TensorDataset(inputs, targets), rows), batch_size=20) for rows in parts)
L.seed_everything(7)
net = Flowers()
trainer = L.Trainer(
    max_epochs=5,
    accelerator="cpu",
    logger=False,
    enable_checkpointing=False,
    enable_progress_bar=False,
    enable_model_summary=False,
)
trainer.fit(net, train, val)
print(f"val/loss {trainer.callback_metrics['val/loss']:.4f}")
