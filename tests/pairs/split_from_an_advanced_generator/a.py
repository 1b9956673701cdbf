import lightning as L
import torch
from sklearn.datasets import load_wine
from sklearn.preprocessing import minmax_scale
from torch.utils.data import DataLoader, TensorDataset, random_split


class Wine(L.LightningDataModule):
    def setup(self, stage):
        X, y = load_wine(return_X_y=True)
        full = TensorDataset(torch.tensor(minmax_scale(X), dtype=torch.float32), torch.tensor(y))
        self.fit_set, self.val_set = random_split(full, [140, 38], torch.Generator().manual_seed(42))

    def train_dataloader(self):
        return DataLoader(self.fit_set, batch_size=20)

    def val_dataloader(self):
        return DataLoader(self.val_set, batch_size=38)


class Classifier(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = torch.nn.Sequential(torch.nn.Linear(13, 16), torch.nn.ReLU(), torch.nn.Linear(16, 3))

    def training_step(self, batch, _):
        return torch.nn.functional.cross_entropy(self.net(batch[0]), batch[1])

    def validation_step(self, batch, _):
        self.log("val_loss", torch.nn.functional.cross_entropy(self.net(batch[0]), batch[1]))

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.01)


L.seed_everything(42, verbose=False)
trainer = L.Trainer(
    max_epochs=4,
    accelerator="cpu",
    logger=False,
    enable_checkpointing=False,
    enable_progress_bar=False,
    enable_model_summary=False,
)
trainer.fit(Classifier(), datamodule=Wine())
print(f"val_loss {trainer.callback_metrics['val_loss']:.6f}")
