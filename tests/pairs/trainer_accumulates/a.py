import lightning as L
import torch
from sklearn.datasets import load_digits
from torch import nn


class AutoEncoder(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(64, 12), nn.Tanh())
        self.decoder = nn.Sequential(nn.Linear(12, 64), nn.Sigmoid())

    def training_step(self, x, batch_idx):
        loss = nn.functional.mse_loss(self.decoder(self.encoder(x)), x)
        self.log("reconstruction", loss, on_step=False, on_epoch=True)
        return loss

    def train_dataloader(self):
        pixels = torch.tensor(load_digits().data[:192] / 16, dtype=torch.float32)
        return torch.utils.data.DataLoader(pixels, batch_size=16, shuffle=True)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.01)


L.seed_everything(8)
model = AutoEncoder()
trainer = L.Trainer(
    max_epochs=3,
    accelerator="cpu",
    logger=False,
    enable_checkpointing=False,
    enable_progress_bar=False,
    enable_model_summary=False,
)
trainer.fit(model)
print(trainer.callback_metrics["reconstruction"].item())
