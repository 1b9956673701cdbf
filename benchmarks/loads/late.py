"""30,000 updates of a tiny model. After 20,000, the loss is multiplied by a factor: python late.py FACTOR"""

import sys

import torch
from torch import nn

torch.manual_seed(0)
x, y = torch.randn(64, 8), torch.randn(64, 1)
model = nn.Sequential(nn.Linear(8, 32), nn.Tanh(), nn.Linear(32, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for step in range(30_000):
    rows = slice(step % 8 * 8, step % 8 * 8 + 8)
    loss = nn.functional.mse_loss(model(x[rows]), y[rows]) * (float(sys.argv[1]) if step >= 20_000 else 1.0)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
