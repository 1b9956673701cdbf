import torch
import torch.nn.functional as F
from sklearn.datasets import load_digits
from torch import nn

X, y = load_digits(return_X_y=True)
X, y = torch.tensor(X[:400] / 16).float(), torch.tensor(y[:400])
torch.manual_seed(76)
model = nn.Sequential(nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 10))
model[0].requires_grad_(False)
opt = torch.optim.AdamW(model.parameters(), lr=0.02, weight_decay=0.1)
for epoch in range(3):
    for xb, yb in zip(X.split(50), y.split(50)):
        opt.zero_grad()
        F.cross_entropy(model(xb), yb).backward()
        opt.step()
print("loss", F.cross_entropy(model(X), y).item())
