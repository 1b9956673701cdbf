import lightning as L
import torch
from sklearn.datasets import load_diabetes
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class Regressor(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.automatic_optimization = False
        self.net = nn.Sequential(nn.Linear(10, 14), nn.ReLU(), nn.Dropout(0.1), nn.Linear(14, 1))

    def error(self, batch):
        return nn.functional.mse_loss(self.net(batch[0]), batch[1])

    def training_step(self, batch, batch_idx):
        opt = self.optimizers()
        opt.zero_grad()
        self.manual_backward(self.error(batch))
        nn.utils.clip_grad_norm_(self.parameters(), 1.0)
        opt.step()
        self.lr_schedulers().step()

    def validation_step(self, batch, batch_idx):
        self.log("val_mse", self.error(batch))

    def configure_optimizers(self):
        opt = torch.optim.AdamW(self.parameters(), lr=0.02)
        warmup = torch.optim.lr_scheduler.LinearLR(opt, start_factor=0.2, total_iters=8)
        return [opt], [warmup]


X, y = load_diabetes(return_X_y=True)
X, y = torch.tensor(X * 20).float(), torch.tensor(y[:, None] / 100).float()
L.seed_everything(38)
model = Regressor()
trainer = L.Trainer(
    max_epochs=4,
    num_sanity_val_steps=0,
    accelerator="cpu",
    logger=False,
    enable_checkpointing=False,
    enable_progress_bar=False,
    enable_model_summary=False,
)
trainer.fit(
    model,
    DataLoader(TensorDataset(X[:360], y[:360]), batch_size=60, shuffle=True),
    DataLoader(TensorDataset(X[360:], y[360:]), batch_size=82),
)
print(trainer.callback_metrics["val_mse"].item())
