import torch
import torch.nn.functional as F
from sklearn.datasets import load_digits
from torch import nn

X, y = load_digits(return_X_y=True)
X, y = torch.tensor(X[:400] / 16).float(), torch.tensor(y[:400])
torch.manual_seed(64)
model = nn.Sequential(nn.Linear(64, 20), nn.ReLU(), nn.Linear(20, 10))
opt = torch.optim.Adam(model.parameters(), lr=0.01)
for epoch in range(4):
    for xb, yb in zip(X.chunk(8), y.chunk(8)):
        opt.zero_grad()
        F.cross_entropy(model(xb), yb).backward()
        opt.step()
print(F.cross_entropy(model(X), y).item())
