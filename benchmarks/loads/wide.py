"""Four updates of 100 million weights: python wide.py ACTIVATION [DTYPE]"""

import sys

import torch
from torch import nn

torch.manual_seed(0)
torch.set_default_dtype(getattr(torch, sys.argv[2] if sys.argv[2:] else "float32"))
W = 10000
model = nn.Sequential(nn.Linear(32, W), nn.ReLU(), nn.Linear(W, W), getattr(nn, sys.argv[1])(), nn.Linear(W, 1))
X, y = torch.randn(32, 32), torch.randn(32, 1)
opt = torch.optim.SGD(model.parameters(), lr=1e-3)
for i in range(4):
    loss = nn.functional.mse_loss(model(X[8 * i : 8 * i + 8]), y[8 * i : 8 * i + 8])
    opt.zero_grad()
    loss.backward()
    opt.step()
