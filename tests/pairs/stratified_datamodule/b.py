import lightning as L
import torch
from sklearn.datasets import load_wine
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import scale
from torch import nn
from torch.utils.data import DataLoader


class Wine(L.LightningDataModule):
    def setup(self, stage):
        X, y = load_wine(return_X_y=True)
        rows = list(zip(scale(X).astype("float32"), y))
        self.train_rows, self.val_rows = train_test_split(rows, test_size=50, random_state=36, stratify=y)

    def train_dataloader(self):
        return DataLoader(self.train_rows, batch_size=32, shuffle=True)

    def val_dataloader(self):
        return DataLoader(self.val_rows, batch_size=50)


class Classifier(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(13, 8), nn.LeakyReLU(), nn.Linear(8, 3))

    def training_step(self, batch, batch_idx):
        return nn.functional.cross_entropy(self.layers(batch[0]), batch[1])

    def validation_step(self, batch, batch_idx):
        self.log("val_acc", (self.layers(batch[0]).argmax(1) == batch[1]).float().mean())

    def configure_optimizers(self):
        return torch.optim.RAdam(self.parameters(), lr=0.05)


L.seed_everything(36)
model = Classifier()
trainer = L.Trainer(
    max_epochs=5,
    accelerator="cpu",
    logger=False,
    enable_checkpointing=False,
    enable_progress_bar=False,
    enable_model_summary=False,
)
trainer.fit(model, datamodule=Wine())
print(trainer.callback_metrics["val_acc"].item())
