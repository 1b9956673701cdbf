import lightning as L
import torch
import torch.nn.functional as F
from sklearn.datasets import load_wine
from sklearn.preprocessing import StandardScaler
from torch import nn, optim
from torch.utils.data import DataLoader, TensorDataset


class Cultivar(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(13, 10), nn.Linear(10, 3)

    def forward(self, x):
        return self.second(F.elu(self.first(x)))

    def train_dataloader(self):
        seeded = torch.Generator().manual_seed(2)
        return DataLoader(TensorDataset(inputs, targets), 32, True, drop_last=True, generator=seeded)

    def training_step(self, batch, batch_idx):
        x, t = batch
        return {"loss": F.cross_entropy(self(x), t)}

    def configure_optimizers(self):
        adam = optim.Adam(self.parameters(), lr=0.02)
        return {"optimizer": adam, "lr_scheduler": optim.lr_scheduler.ExponentialLR(adam, gamma=0.7)}


raw = load_wine()
inputs = torch.as_tensor(StandardScaler().fit_transform(raw.data), dtype=torch.float32)
targets = torch.from_numpy(raw.target)
L.seed_everything(33)
net = Cultivar()
L.Trainer(
    max_epochs=5,
    accelerator="cpu",
    logger=False,
    enable_checkpointing=False,
    enable_progress_bar=False,
    enable_model_summary=False,
).fit(net)
print(f"cross entropy: {F.cross_entropy(net(inputs), targets).item():.4f}")
