import torch
import torch.nn.functional as F
from sklearn.datasets import load_breast_cancer
from sklearn.preprocessing import scale
from torch import nn

X, y = load_breast_cancer(return_X_y=True)
X, y = torch.tensor(scale(X)).float(), torch.tensor(y)
torch.manual_seed(23)
model = nn.Sequential(nn.Linear(30, 8), nn.ReLU(), nn.Linear(8, 2))
opt = torch.optim.SGD(model.parameters(), lr=0.05)
for epoch in range(20):
    for xb, yb in zip(X[:400].split(80), y[:400].split(80)):
        opt.zero_grad()
        F.cross_entropy(model(xb), yb).backward()
        opt.step()
    with torch.no_grad():
        val = F.cross_entropy(model(X[400:]), y[400:]).item()
    if val < 0.25:
        break
print("epochs", epoch + 1, "val", val)
