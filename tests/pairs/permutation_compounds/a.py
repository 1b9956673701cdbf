import numpy as np
import torch
import torch.nn.functional as F
from sklearn.datasets import load_wine
from sklearn.preprocessing import scale
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

X, y = load_wine(return_X_y=True)
X, y = torch.tensor(scale(X)).float(), torch.tensor(y)
torch.manual_seed(9)
model = nn.Sequential(nn.Linear(13, 12), nn.ReLU(), nn.Linear(12, 3))
opt = torch.optim.Adam(model.parameters(), lr=0.02)
rng = np.random.RandomState(9)
order = np.arange(len(X))
for epoch in range(4):
    order = order[rng.permutation(len(X))]
    for xb, yb in DataLoader(TensorDataset(X, y), batch_size=32, sampler=order):
        opt.zero_grad()
        F.cross_entropy(model(xb), yb).backward()
        opt.step()
print("loss", F.cross_entropy(model(X), y).item())
