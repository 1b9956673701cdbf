import random

import lightning as L
import torch
from sklearn.datasets import load_iris
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class ShuffledBatches:
    def __init__(self, rows, size):
        self.rows, self.size = rows, size

    def __len__(self):
        return self.rows // self.size

    def __iter__(self):
        order = random.sample(range(self.rows), self.rows)
        return (order[i : i + self.size] for i in range(0, self.rows, self.size))


class Softmax(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 3)

    def training_step(self, batch, batch_idx):
        x, y = batch
        return nn.functional.cross_entropy(self.linear(x), y)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.05)


L.seed_everything(31)
X, y = load_iris(return_X_y=True)
loader = DataLoader(TensorDataset(torch.tensor(X).float(), torch.tensor(y)), batch_sampler=ShuffledBatches(150, 30))
model = Softmax()
L.Trainer(
    max_epochs=4,
    accelerator="cpu",
    logger=False,
    enable_checkpointing=False,
    enable_progress_bar=False,
    enable_model_summary=False,
).fit(model, loader)
print(model.linear.bias.tolist())
