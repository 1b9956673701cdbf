import torch
import torch.nn.functional as F
from sklearn.datasets import load_diabetes
from sklearn.preprocessing import scale
from torch import nn

X, y = load_diabetes(return_X_y=True)
X, y = torch.tensor(scale(X)).float(), torch.tensor(y / 100).float()
torch.manual_seed(36)
model = nn.Sequential(nn.Linear(10, 6), nn.Tanh(), nn.Linear(6, 1))
opt = torch.optim.SGD(model.parameters(), lr=0.02)
for epoch in range(4):
    for xb, yb in zip(X.split(74), y.split(74)):
        opt.zero_grad()
        loss = F.smooth_l1_loss(model(xb).squeeze(-1), yb)
        loss.backward()
        opt.step()
print("last loss", loss.item())
