import lightning as L
import torch
from sklearn.datasets import make_regression
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class Lasso(L.LightningModule):
    def __init__(self, alpha):
        super().__init__()
        self.alpha = alpha
        self.linear = nn.Linear(9, 1)

    def training_step(self, batch, batch_idx):
        x, y = batch
        return (self.linear(x) - y).square().mean() + self.alpha * self.linear.weight.abs().sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.05)


def main():
    X, y = make_regression(160, 9, n_informative=3, noise=10, random_state=37)
    data = TensorDataset(torch.tensor(X).float(), torch.tensor(y[:, None] / 100).float())
    L.seed_everything(37)
    model = Lasso(0.01)
    trainer = L.Trainer(
        max_epochs=4,
        limit_train_batches=0.75,
        accelerator="cpu",
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    trainer.fit(model, DataLoader(data, batch_size=20))
    print(model.linear.weight.tolist())


if __name__ == "__main__":
    main()
