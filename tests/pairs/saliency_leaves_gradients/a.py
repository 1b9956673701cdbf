import torch
import torch.nn.functional as F
from sklearn.datasets import load_wine
from sklearn.preprocessing import scale
from torch import nn

X, y = load_wine(return_X_y=True)
X, y = torch.tensor(scale(X)).float(), torch.tensor(y)
torch.manual_seed(12)
model = nn.Sequential(nn.Linear(13, 8), nn.Tanh(), nn.Linear(8, 3))
opt = torch.optim.SGD(model.parameters(), lr=0.1)
for step in range(24):
    rows = torch.arange(step % 6, len(X), 6)
    opt.zero_grad()
    F.cross_entropy(model(X[rows]), y[rows]).backward()
    opt.step()
print("loss", F.cross_entropy(model(X), y).item())
