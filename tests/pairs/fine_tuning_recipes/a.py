import torch
import torch.nn.functional as F
from sklearn.datasets import load_digits
from torch import nn

X, y = load_digits(return_X_y=True)
X, y = torch.tensor(X[:400] / 16).float(), torch.tensor(y[:400])
torch.manual_seed(48)
backbone = nn.Sequential(nn.Linear(64, 24), nn.BatchNorm1d(24), nn.ReLU())
model = nn.Sequential(backbone, nn.Linear(24, 10))
opt = torch.optim.Adam(model.parameters(), lr=0.01)
for epoch in range(3):
    for xb, yb in zip(X.split(40), y.split(40)):
        opt.zero_grad()
        F.cross_entropy(model(xb), yb).backward()
        opt.step()
model.eval()
print("loss", F.cross_entropy(model(X), y).item())
