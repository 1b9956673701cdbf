import lightning.pytorch as pl
import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.optim.lr_scheduler import OneCycleLR
from torch.utils.data import DataLoader, TensorDataset

EPOCHS = 4
X, y = load_digits(return_X_y=True)
X, y = torch.tensor(X[:320] / 16).float(), torch.tensor(y[:320])
loader = DataLoader(TensorDataset(X, y), batch_size=32)


class Lit(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(64, 24), nn.ReLU(), nn.Linear(24, 10))

    def training_step(self, batch, batch_idx):
        xb, yb = batch
        return nn.functional.cross_entropy(self.net(xb), yb)

    def configure_optimizers(self):
        opt = torch.optim.SGD(self.parameters(), lr=0.1, momentum=0.9)
        return [opt], [OneCycleLR(opt, max_lr=0.3, total_steps=EPOCHS * len(loader))]


torch.manual_seed(18)
lit = Lit()
trainer = pl.Trainer(
    max_epochs=EPOCHS,
    accelerator="cpu",
    logger=False,
    enable_checkpointing=False,
    enable_progress_bar=False,
    enable_model_summary=False,
)
trainer.fit(lit, loader)
print(f"train loss {nn.functional.cross_entropy(lit.net(X), y).item():.6f}")
