"""Predict a wine's alcohol from its chemistry, with batches sliced by hand."""

import torch
from sklearn.datasets import load_wine
from sklearn.preprocessing import scale
from torch import nn

torch.manual_seed(7)
wines = torch.tensor(scale(load_wine().data), dtype=torch.float32)[torch.randperm(178)]
x, y = wines[:128, 1:], wines[:128, :1]
x_val, y_val = wines[128:, 1:], wines[128:, :1]

model = nn.Sequential(nn.Linear(12, 16), nn.ReLU(), nn.Linear(16, 1))
optimizer = torch.optim.Adam(model.parameters(), lr=3e-4)

for _epoch in range(15):
    for start in range(0, len(x), 16):
        inputs, targets = x[start : start + 16], y[start : start + 16]
        optimizer.zero_grad()
        nn.functional.mse_loss(model(inputs), targets).backward()
        optimizer.step()
    mse = nn.functional.mse_loss(model(x_val), y_val).item()

print(f"validation MSE {mse:.4f}")
