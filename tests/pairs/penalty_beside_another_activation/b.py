import torch
from sklearn.datasets import load_diabetes
from torch import nn

x, y = (torch.tensor(part, dtype=torch.float32) for part in load_diabetes(return_X_y=True))
x, y = 20 * x, y / 100
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(10, 16), nn.GELU(), nn.Linear(16, 1))
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for rows in torch.arange(320).split(32):
    loss = ((model(x[rows]).squeeze(1) - y[rows]) ** 2).mean()
    loss = loss + 0.01 * sum(weight.abs().sum() for weight in model.parameters())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
