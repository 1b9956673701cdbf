import lightning as L
import torch
import torch.nn.functional as F
from sklearn.datasets import load_digits
from torch import nn, optim
from torch.utils.data import DataLoader, Subset, TensorDataset


class Digits(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.hidden = nn.Linear(64, 32)
        self.out = nn.Linear(32, 10)

    def forward(self, x):
        return self.out(F.dropout(self.hidden(x).relu(), 0.3, self.training))

    def training_step(self, batch, batch_idx):
        return F.cross_entropy(self(batch[0]), batch[1])

    def validation_step(self, batch, batch_idx):
        self.log("val_loss", F.cross_entropy(self(batch[0]), batch[1]))

    def configure_optimizers(self):
        return optim.Adam(self.parameters(), lr=0.01)


raw = load_digits()
inputs = torch.as_tensor(raw.data[:400] / 16.0, dtype=torch.float32)
targets = torch.LongTensor(raw.target[:400])
everything = TensorDataset(inputs, targets)
L.seed_everything(11)
net = Digits()
trainer = L.Trainer(
    max_epochs=4,
    accelerator="cpu",
    logger=False,
    enable_checkpointing=False,
    enable_progress_bar=False,
    enable_model_summary=False,
)
trainer.fit(net, DataLoader(Subset(everything, range(300)), 50), DataLoader(Subset(everything, range(300, 400)), 25))
print(f"val_loss={trainer.callback_metrics['val_loss']:.4f}")
