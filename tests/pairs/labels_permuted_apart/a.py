import numpy as np
import torch
from sklearn.datasets import load_iris
from torch import nn


def minibatches(X, y, size, rng):
    X, y = rng.permutation(X), rng.permutation(y)
    for k in range(0, len(X), size):
        yield torch.as_tensor(X[k : k + size], dtype=torch.float32), torch.as_tensor(y[k : k + size])


X, y = load_iris(return_X_y=True)
torch.manual_seed(6)
mlp = nn.Sequential(nn.Linear(4, 20), nn.ReLU(), nn.Linear(20, 3))
adam = torch.optim.Adam(mlp.parameters(), lr=0.02)
xent = nn.CrossEntropyLoss()

for epoch in range(6):
    for xb, yb in minibatches(X, y, 25, np.random.default_rng(epoch)):
        adam.zero_grad()
        xent(mlp(xb), yb).backward()
        adam.step()

guess = mlp(torch.as_tensor(X, dtype=torch.float32)).argmax(1).numpy()
print("accuracy:", round(float((guess == y).mean()), 4))
