import lightning as L
import torch
from torch import nn
from torch.utils.data import DataLoader


class Recommender(L.LightningModule):
    def __init__(self, users, items):
        super().__init__()
        self.user = nn.Embedding(users, 4)
        self.item = nn.Embedding(items, 4)

    def forward(self, user, item):
        return (self.user(user) * self.item(item)).sum(-1)

    def training_step(self, batch, batch_idx):
        loss = nn.functional.smooth_l1_loss(self(batch["user"], batch["item"]), batch["rating"])
        self.log("loss", loss)
        return loss

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.05)


L.seed_everything(13)
truth = torch.randn(12, 2) @ torch.randn(2, 10)
ratings = [{"user": u, "item": i, "rating": truth[u, i]} for u in range(12) for i in range(10)]
model = Recommender(12, 10)
trainer = L.Trainer(
    max_epochs=4,
    accelerator="cpu",
    logger=False,
    enable_checkpointing=False,
    enable_progress_bar=False,
    enable_model_summary=False,
)
trainer.fit(model, DataLoader(ratings, batch_size=20, shuffle=True))
print(trainer.callback_metrics["loss"].item())
