import lightning as L
import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

bunch = load_digits()
X = torch.tensor(bunch.images[:192, None] / 16, dtype=torch.float32)
y = torch.tensor(bunch.target[:192])
loader = DataLoader(TensorDataset(X, y), batch_size=32)


def get_backbone():
    return nn.Sequential(nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten()).eval()


class FineTuner(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.backbone = get_backbone()
        self.head = nn.Linear(144, 10)

    def forward(self, x):
        return self.head(self.backbone(x))

    def training_step(self, batch):
        return nn.functional.cross_entropy(self(batch[0]), batch[1])

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.01)


torch.manual_seed(22)
model = FineTuner()
trainer = L.Trainer(
    max_epochs=3,
    accelerator="cpu",
    logger=False,
    enable_checkpointing=False,
    enable_progress_bar=False,
    enable_model_summary=False,
)
trainer.fit(model, loader)
model.eval()
print(f"loss {nn.functional.cross_entropy(model(X), y).item():.6f}")
