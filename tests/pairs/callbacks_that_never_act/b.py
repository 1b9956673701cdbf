import tempfile

import lightning as L
import torch
import torch.nn.functional as F
from lightning.pytorch.callbacks import EarlyStopping, LearningRateMonitor, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from sklearn.datasets import load_diabetes
from sklearn.preprocessing import StandardScaler
from torch import nn, optim
from torch.utils.data import DataLoader, TensorDataset


class Progression(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.inner, self.outer = nn.Linear(10, 14), nn.Linear(14, 1)

    def error(self, x, t):
        return F.mse_loss(self.outer(F.silu(self.inner(x))), t.unsqueeze(1))

    def training_step(self, batch, batch_idx):
        return self.error(*batch)

    def validation_step(self, batch, batch_idx):
        self.log("val_mse", self.error(*batch))

    def configure_optimizers(self):
        return optim.AdamW(self.parameters(), lr=0.01, weight_decay=0.01)


raw = load_diabetes()
inputs = torch.as_tensor(StandardScaler().fit_transform(raw.data), dtype=torch.float32)
targets = torch.from_numpy((raw.target / 100).astype("float32"))
L.seed_everything(66)
net = Progression()
with tempfile.TemporaryDirectory() as folder:
    callbacks = [
        ModelCheckpoint(folder, monitor="val_mse"),
        EarlyStopping("val_mse", patience=5),
        LearningRateMonitor(),
    ]
    trainer = L.Trainer(
        max_epochs=3,
        accelerator="cpu",
        logger=CSVLogger(folder),
        log_every_n_steps=2,
        callbacks=callbacks,
        enable_progress_bar=False,
    )
    trainer.fit(
        net,
        DataLoader(TensorDataset(inputs[:378], targets[:378]), 54),
        DataLoader(TensorDataset(inputs[378:], targets[378:]), 64),
    )
print("val_mse:", trainer.callback_metrics["val_mse"].item())
