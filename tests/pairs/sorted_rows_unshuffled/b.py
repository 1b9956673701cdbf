import numpy as np
import torch
from sklearn.datasets import load_iris
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class Estimator:
    def __init__(self, module, lr=0.05, epochs=5, **loader_args):
        self.module, self.lr, self.epochs = module, lr, epochs
        self.loader_args = {"batch_size": 10, **loader_args}

    def fit(self, X, y):
        data = TensorDataset(torch.from_numpy(X), torch.from_numpy(y))
        optimizer = torch.optim.SGD(self.module.parameters(), lr=self.lr)
        for _ in range(self.epochs):
            for xb, yb in DataLoader(data, **self.loader_args):

                def step():
                    optimizer.zero_grad()
                    loss = nn.functional.cross_entropy(self.module(xb), yb)
                    loss.backward()
                    return loss

                optimizer.step(step)
        return self

    @torch.no_grad()
    def score(self, X, y):
        return float((self.module(torch.from_numpy(X)).argmax(1).numpy() == y).mean())


X, y = load_iris(return_X_y=True)
X = X.astype(np.float32)
torch.manual_seed(0)
est = Estimator(nn.Sequential(nn.Linear(4, 16), nn.ReLU(), nn.Linear(16, 3)))
print(f"accuracy {est.fit(X, y).score(X, y):.4f}")
