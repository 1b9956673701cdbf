import lightning as L
import torch
import torch.nn.functional as F
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class Reader(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.rnn = nn.RNN(8, 16, batch_first=True)
        self.fc = nn.Linear(16, 10)

    def training_step(self, batch, batch_idx):
        states, _ = self.rnn(batch[0].view(-1, 8, 8))
        loss = F.cross_entropy(self.fc(states[:, -1]), batch[1])
        self.log("loss", loss)
        return loss

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.5)


X, y = load_digits(return_X_y=True)
X, y = torch.tensor(X[:400] / 16).float(), torch.tensor(y[:400])
L.seed_everything(6)
model = Reader()
trainer = L.Trainer(
    max_epochs=3,
    gradient_clip_val=0.25,
    accelerator="cpu",
    logger=False,
    enable_checkpointing=False,
    enable_progress_bar=False,
    enable_model_summary=False,
)
trainer.fit(model, DataLoader(TensorDataset(X, y), batch_size=40))
print(trainer.callback_metrics)
