import torch
import torch.nn.functional as F
from sklearn.datasets import load_diabetes
from sklearn.preprocessing import scale
from torch import nn

X, y = load_diabetes(return_X_y=True)
X, y = torch.tensor(scale(X)).float(), torch.tensor(y / 100).float()
torch.manual_seed(66)
model = nn.Sequential(nn.Linear(10, 14), nn.SiLU(), nn.Linear(14, 1))
opt = torch.optim.AdamW(model.parameters(), lr=0.01)
for epoch in range(3):
    for i in range(0, 378, 54):
        opt.zero_grad()
        F.mse_loss(model(X[i : i + 54]).squeeze(1), y[i : i + 54]).backward()
        opt.step()
with torch.no_grad():
    print("val mse", F.mse_loss(model(X[378:]).squeeze(1), y[378:]).item())
