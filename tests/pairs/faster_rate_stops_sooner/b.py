import lightning as L
import torch
import torch.nn.functional as F
from sklearn.datasets import load_breast_cancer
from sklearn.preprocessing import StandardScaler
from torch import nn, optim
from torch.utils.data import DataLoader, TensorDataset


class Classifier(L.LightningModule):
    def __init__(self, lr):
        super().__init__()
        self.save_hyperparameters()
        self.layers = nn.Sequential(nn.Linear(30, 8), nn.ReLU(), nn.Linear(8, 2))

    def training_step(self, batch, batch_idx):
        return F.cross_entropy(self.layers(batch[0]), batch[1])

    def validation_step(self, batch, batch_idx):
        self.log("val_loss", F.cross_entropy(self.layers(batch[0]), batch[1]))

    def configure_optimizers(self):
        return optim.SGD(self.parameters(), lr=self.hparams.lr)


raw = load_breast_cancer()
inputs = torch.as_tensor(StandardScaler().fit_transform(raw.data), dtype=torch.float32)
targets = torch.from_numpy(raw.target)
L.seed_everything(23)
net = Classifier(lr=0.15)
good_enough = L.pytorch.callbacks.EarlyStopping("val_loss", stopping_threshold=0.25, patience=20)
trainer = L.Trainer(
    max_epochs=20,
    callbacks=[good_enough],
    accelerator="cpu",
    logger=False,
    enable_checkpointing=False,
    enable_progress_bar=False,
    enable_model_summary=False,
)
trainer.fit(
    net,
    DataLoader(TensorDataset(inputs[:400], targets[:400]), 80),
    DataLoader(TensorDataset(inputs[400:], targets[400:]), 200),
)
print(f"stopped at step {trainer.global_step} with {trainer.callback_metrics['val_loss']:.4f}")
