import lightning as L
import torch
from sklearn.datasets import load_wine
from sklearn.preprocessing import scale
from torch import nn
from torch.distributions import Normal, kl_divergence


class BetaVAE(L.LightningModule):
    def __init__(self, warmup=12):
        super().__init__()
        self.warmup = warmup
        self.encoder = nn.Linear(13, 6)
        self.decoder = nn.Linear(3, 13)

    def training_step(self, x, batch_idx):
        mean, log_std = self.encoder(x).chunk(2, 1)
        posterior = Normal(mean, log_std.exp())
        reconstruction = (self.decoder(posterior.rsample()) - x).square().sum(1).mean()
        kl = kl_divergence(posterior, Normal(0.0, 1.0)).sum(1).mean()
        beta = min(1.0, self.global_step // self.warmup)
        self.log_dict({"reconstruction": reconstruction, "kl": kl})
        return reconstruction + beta * kl

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.02)


L.seed_everything(52)
rows = torch.tensor(scale(load_wine().data)).float()
model = BetaVAE()
trainer = L.Trainer(
    max_epochs=4,
    accelerator="cpu",
    logger=False,
    enable_checkpointing=False,
    enable_progress_bar=False,
    enable_model_summary=False,
)
trainer.fit(model, torch.utils.data.DataLoader(rows, batch_size=30, shuffle=True))
print({name: value.item() for name, value in trainer.callback_metrics.items()})
