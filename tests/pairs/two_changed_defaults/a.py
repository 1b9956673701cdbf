import argparse

import numpy as np
import torch
from sklearn.datasets import make_moons
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--batch-size", type=int, default=16)
parser.add_argument("--epochs", type=int, default=4)
args = parser.parse_args()

X, y = make_moons(144, noise=0.15, random_state=49)
rng = np.random.default_rng(49)
torch.manual_seed(49)
model = nn.Sequential(nn.Linear(2, 16), nn.Hardswish(), nn.Linear(16, 2))
opt = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
for epoch in range(args.epochs):
    for rows in rng.permutation(len(X)).reshape(-1, args.batch_size):
        points, side = torch.from_numpy(X[rows]).float(), torch.from_numpy(y[rows])
        loss = nn.functional.multi_margin_loss(model(points), side)
        opt.zero_grad()
        loss.backward()
        opt.step()
print("margin loss", loss.item())
