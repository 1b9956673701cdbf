import pytorch_lightning as pl
import torch
from sklearn.datasets import load_diabetes
from sklearn.preprocessing import scale
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

DEFAULTS = dict(
    accelerator="cpu",
    logger=False,
    enable_checkpointing=False,
    gradient_clip_val=2.5,
    enable_progress_bar=False,
    enable_model_summary=False,
)


class Regressor(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.hidden = nn.Linear(10, 16)
        self.output = nn.Linear(16, 1)
        self.criterion = nn.MSELoss()

    def forward(self, x):
        return self.output(self.hidden(x).relu())

    def training_step(self, batch, batch_idx):
        x, y = batch
        return {"loss": self.criterion(self(x), y)}

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.05)


X, y = load_diabetes(return_X_y=True)
X, y = torch.tensor(scale(X)).float(), torch.tensor(scale(y)).float()[:, None]
pl.seed_everything(16, verbose=False)
model = Regressor()
pl.Trainer(max_epochs=2, **DEFAULTS).fit(model, DataLoader(TensorDataset(X, y), batch_size=17))
print(f"mse {model.criterion(model(X), y).item():.6f}")
