import lightning as L
import torch
import torch.nn.functional as F
from sklearn.datasets import load_diabetes
from sklearn.preprocessing import StandardScaler
from torch import nn, optim
from torch.utils.data import DataLoader, TensorDataset


class Regressor(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(10, 12), nn.ReLU(), nn.Linear(12, 1))

    def training_step(self, batch, batch_idx):
        x, target = batch
        loss = F.l1_loss(self.layers(x), target[:, None])
        self.log("mae", loss)
        return loss

    def configure_optimizers(self):
        return optim.SGD(self.parameters(), lr=5e-2)


raw = load_diabetes()
inputs = torch.as_tensor(StandardScaler().fit_transform(raw.data), dtype=torch.float32)
targets = torch.from_numpy((raw.target / 100).astype("float32"))
L.seed_everything(27)
net = Regressor()
trainer = L.Trainer(
    max_epochs=5,
    accelerator="cpu",
    logger=False,
    enable_checkpointing=False,
    enable_progress_bar=False,
    enable_model_summary=False,
)
trainer.fit(net, DataLoader(TensorDataset(inputs[:384], targets[:384]), batch_size=64))
print("last MAE:", trainer.callback_metrics["mae"].item())
