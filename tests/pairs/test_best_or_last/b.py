import tempfile

import lightning as L
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from sklearn.datasets import make_classification
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class Net(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.mlp = nn.Sequential(nn.Linear(15, 32), nn.ReLU(), nn.Linear(32, 2))

    def training_step(self, batch, batch_idx):
        return nn.functional.cross_entropy(self.mlp(batch[0]), batch[1])

    def validation_step(self, batch, batch_idx):
        self.log("val_loss", nn.functional.cross_entropy(self.mlp(batch[0]), batch[1]))

    def test_step(self, batch, batch_idx):
        self.log("test_loss", nn.functional.cross_entropy(self.mlp(batch[0]), batch[1]))

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.03)


X, y = make_classification(180, 15, flip_y=0.3, random_state=48)
train, val, test = (
    DataLoader(TensorDataset(*part), batch_size=20)
    for part in zip(torch.tensor(X).float().chunk(3), torch.tensor(y).chunk(3))
)
L.seed_everything(48)
model = Net()
with tempfile.TemporaryDirectory() as folder:
    trainer = L.Trainer(
        max_epochs=6,
        callbacks=ModelCheckpoint(folder, monitor="val_loss"),
        accelerator="cpu",
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    trainer.fit(model, train, val)
    print(trainer.test(model, test, verbose=False))
