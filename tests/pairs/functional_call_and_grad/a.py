import torch
import torch.nn.functional as F
from sklearn.datasets import load_iris
from sklearn.preprocessing import scale
from torch import nn

X, y = load_iris(return_X_y=True)
X, y = torch.tensor(scale(X)).float(), torch.tensor(y)
torch.manual_seed(62)
model = nn.Sequential(nn.Linear(4, 8), nn.Sigmoid(), nn.Linear(8, 3))
opt = torch.optim.Adam(model.parameters(), lr=0.03)
for step in range(25):
    opt.zero_grad()
    F.cross_entropy(model(X[step % 5 :: 5]), y[step % 5 :: 5]).backward()
    opt.step()
print("loss", F.cross_entropy(model(X), y).item())
