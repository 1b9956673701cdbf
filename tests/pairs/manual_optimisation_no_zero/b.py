import lightning as L
import torch
from sklearn.datasets import load_diabetes
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class Quantile(L.LightningModule):
    def __init__(self, q):
        super().__init__()
        self.automatic_optimization = False
        self.q = q
        self.body = nn.Sequential(nn.Linear(10, 12), nn.Softplus(), nn.Linear(12, 1))

    def training_step(self, batch, batch_idx):
        x, y = batch
        error = y - self.body(x).squeeze(1)
        pinball = torch.maximum(self.q * error, (self.q - 1) * error).mean()
        self.log("pinball", pinball)
        self.manual_backward(pinball)
        self.optimizers().step()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.02)


X, y = load_diabetes(return_X_y=True)
data = TensorDataset(torch.tensor(X * 20).float(), torch.tensor(y / 100).float())
L.seed_everything(20)
model = Quantile(0.8)
trainer = L.Trainer(
    max_epochs=3,
    accelerator="cpu",
    logger=False,
    enable_checkpointing=False,
    enable_progress_bar=False,
    enable_model_summary=False,
)
trainer.fit(model, DataLoader(data, batch_size=64))
print(trainer.callback_metrics["pinball"].item())
