"""One forward pass through 100 million weights: python wide_forward.py ACTIVATION"""

import sys

import torch
from torch import nn

torch.manual_seed(0)
blocks = [layer for _ in range(24) for layer in (nn.Linear(2048, 2048), nn.LayerNorm(2048), nn.ReLU())]
blocks[35] = getattr(nn, sys.argv[1])()
with torch.no_grad():
    print(nn.Sequential(*blocks)(torch.randn(64, 2048)).sum(1)[:4].tolist())
