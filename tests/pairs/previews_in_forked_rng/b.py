import random

import numpy as np
import torch
from sklearn.datasets import load_digits
from torch import nn, optim


class Denoiser(nn.Module):
    def __init__(self):
        super().__init__()
        self.encode = nn.Linear(64, 12)
        self.decode = nn.Linear(12, 64)

    def forward(self, x):
        return self.decode(self.encode(x).relu()).sigmoid()


torch.use_deterministic_algorithms(True)
torch.backends.cudnn.benchmark = False
random.seed(1)
np.random.seed(2)
torch.manual_seed(70)
images = torch.from_numpy(load_digits().images[:300]).float().flatten(1).div(16)
net = Denoiser()
criterion = nn.MSELoss()
optimizer = optim.Adam(net.parameters(), lr=1e-2)
for epoch in range(4):
    for batch in images.view(5, 60, 64):
        noisy = batch + torch.randn(60, 64) * 0.2
        criterion(net(noisy), batch).backward()
        optimizer.step()
        optimizer.zero_grad()
    with torch.random.fork_rng(), torch.no_grad():
        torch.manual_seed(0)
        gallery = net.decode(torch.randn(8, 12)).sigmoid().view(8, 8, 8)
print("Reconstruction error:", criterion(net(images), images).item())
