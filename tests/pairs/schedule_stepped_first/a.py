import torch
import torch.nn.functional as F
from sklearn.datasets import load_diabetes
from sklearn.preprocessing import scale
from torch import nn

X, y = load_diabetes(return_X_y=True)
X, y = torch.tensor(scale(X)).float(), torch.tensor(y / 100).float()
torch.manual_seed(31)
model = nn.Sequential(nn.Linear(10, 8), nn.Tanh(), nn.Linear(8, 1))
opt = torch.optim.SGD(model.parameters(), lr=0.08)
for epoch in range(7):
    opt.param_groups[0]["lr"] = 0.08 * 0.5 ** (epoch // 3)
    for xb, yb in zip(X.split(100), y.split(100)):
        opt.zero_grad()
        F.mse_loss(model(xb).view(-1), yb).backward()
        opt.step()
print("mse", F.mse_loss(model(X).view(-1), y).item())
