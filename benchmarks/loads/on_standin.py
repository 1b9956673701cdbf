"""Train 4.2 million weights on the stand-in accelerator, or with `body`, only the head."""

import sys
from pathlib import Path

import torch
from torch import nn

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "tests/recording/device"))
import standin

torch.manual_seed(0)
x, y = torch.randn(16, 1024).to(standin.DEVICE), torch.randint(10, (16,)).to(standin.DEVICE)
body = nn.Sequential(*(layer for _ in range(4) for layer in (nn.Linear(1024, 1024), nn.ReLU())))
model = nn.Sequential(body.requires_grad_(sys.argv[1] != "body"), nn.Linear(1024, 10)).to(standin.DEVICE)
optimizer = torch.optim.Adam(model.parameters(), lr=1e-4)
counts = []
for _ in range(44):
    optimizer.zero_grad()
    nn.functional.cross_entropy(model(x), y).backward()
    optimizer.step()
    counts.append(standin.counts())
launches, waits = torch.tensor(counts[33:]).diff(dim=0).T  # the recorder looks closely at the first 32 updates
print(f"{launches.median()} launches in the median; {waits.float().mean():.1f} waits on average, {waits.max()} at most")
