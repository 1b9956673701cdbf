import itertools

import torch
import torch.nn.functional as F
from sklearn.datasets import load_digits
from torch import nn


class Contrastive(nn.Module):
    def __init__(self):
        super().__init__()
        self.log_scale = nn.Parameter(torch.tensor(1.0))

    def forward(self, left, right):
        logits = self.log_scale.exp() * F.normalize(left) @ F.normalize(right).T
        match = torch.arange(len(logits))
        return (F.cross_entropy(logits, match) + F.cross_entropy(logits.T, match)) / 2


pixels = torch.tensor(load_digits().data[:160] / 16).float()
torch.manual_seed(47)
top, bottom, criterion = nn.Linear(32, 8), nn.Linear(32, 8), Contrastive()
trained = itertools.chain(top.parameters(), bottom.parameters(), criterion.parameters())
opt = torch.optim.Adam(trained, lr=0.02)
for epoch in range(6):
    for x in pixels.split(32):
        loss = criterion(top(x[:, :32]), bottom(x[:, 32:]))
        opt.zero_grad()
        loss.backward()
        opt.step()
print("loss", loss.item(), "scale", criterion.log_scale.exp().item())
