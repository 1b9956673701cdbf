import torch
import torch.nn.functional as F
from sklearn.datasets import load_digits
from torch import nn

X = torch.tensor(load_digits().data[:300] / 16).float()
torch.manual_seed(70)
model = nn.Sequential(nn.Linear(64, 12), nn.ReLU(), nn.Linear(12, 64), nn.Sigmoid())
opt = torch.optim.Adam(model.parameters(), lr=0.01)
for epoch in range(4):
    for clean in X.split(60):
        opt.zero_grad()
        F.mse_loss(model(clean + 0.2 * torch.randn_like(clean)), clean).backward()
        opt.step()
print("reconstruction", F.mse_loss(model(X), X).item())
