import tempfile
from pathlib import Path

import lightning as L
import torch
from sklearn.datasets import make_circles
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class Rings(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(2, 12), nn.ReLU(), nn.Linear(12, 2))

    def training_step(self, batch, batch_idx):
        loss = nn.functional.cross_entropy(self.net(batch[0]), batch[1])
        self.log("loss", loss)
        return loss

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1, momentum=0.9)


def make_trainer(epochs):
    return L.Trainer(
        max_epochs=epochs,
        accelerator="cpu",
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )


X, y = make_circles(120, noise=0.08, factor=0.5, random_state=39)
loader = DataLoader(TensorDataset(torch.tensor(X).float(), torch.tensor(y)), batch_size=24)
L.seed_everything(39)
with tempfile.TemporaryDirectory() as folder:
    path = Path(folder, "half.ckpt")
    trainer = make_trainer(3)
    trainer.fit(Rings(), loader)
    trainer.save_checkpoint(path)
    trainer = make_trainer(3)
    trainer.fit(Rings.load_from_checkpoint(path), loader)
print(trainer.callback_metrics["loss"].item())
