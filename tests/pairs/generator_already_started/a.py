import torch
import torch.nn.functional as F
from sklearn.datasets import load_iris
from sklearn.preprocessing import scale
from torch import nn

X, y = load_iris(return_X_y=True)
X, y = torch.tensor(scale(X)).float(), torch.tensor(y)
torch.manual_seed(19)
model = nn.Sequential(nn.Linear(4, 10), nn.ReLU(), nn.Linear(10, 3))
opt = torch.optim.Adam(model.parameters(), lr=0.02)
for step in range(30):
    rows = torch.randint(150, (16,))
    opt.zero_grad()
    F.cross_entropy(model(X[rows]), y[rows]).backward()
    opt.step()
print("loss", F.cross_entropy(model(X), y).item())
