import lightning as L
import torch
from sklearn.datasets import load_breast_cancer
from sklearn.preprocessing import StandardScaler
from torch import nn, optim
from torch.utils.data import DataLoader, TensorDataset


class Screening(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.body = nn.Linear(30, 8)
        self.head = nn.Linear(8, 1)
        self.criterion = nn.BCEWithLogitsLoss()

    def training_step(self, batch, batch_idx):
        x, label = batch
        return self.criterion(self.head(self.body(x).tanh()), label.float().unsqueeze(1))

    def test_step(self, batch, batch_idx):
        self.log("test_loss", self.training_step(batch, batch_idx))

    def configure_optimizers(self):
        return optim.SGD(self.parameters(), lr=0.1)


raw = load_breast_cancer()
inputs = torch.as_tensor(StandardScaler().fit_transform(raw.data), dtype=torch.float32)
targets = torch.from_numpy(raw.target)
L.seed_everything(14)
net = Screening()
trainer = L.Trainer(
    max_epochs=4,
    accelerator="cpu",
    logger=False,
    enable_checkpointing=False,
    enable_progress_bar=False,
    enable_model_summary=False,
)
trainer.fit(net, DataLoader(TensorDataset(inputs[:420], targets[:420]), batch_size=60))
print(trainer.test(net, DataLoader(TensorDataset(inputs[420:], targets[420:]), batch_size=50), verbose=False)[0])
