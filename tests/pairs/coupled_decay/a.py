import torch
import torch.nn.functional as F
from sklearn.datasets import load_breast_cancer
from sklearn.preprocessing import scale
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

X, y = load_breast_cancer(return_X_y=True)
X, y = torch.tensor(scale(X)).float(), torch.tensor(y)
torch.manual_seed(17)
model = nn.Sequential(nn.Linear(30, 16), nn.GELU(), nn.Linear(16, 2))
opt = torch.optim.Adam(model.parameters(), lr=5e-3, weight_decay=0.05)
for epoch in range(3):
    for xb, yb in DataLoader(TensorDataset(X[:480], y[:480]), batch_size=60, shuffle=True):
        opt.zero_grad()
        F.cross_entropy(model(xb), yb).backward()
        opt.step()
print("val", F.cross_entropy(model(X[480:]), y[480:]).item())
