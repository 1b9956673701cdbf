"""Causal attention in bfloat16, spelled out."""

import torch

torch.manual_seed(0)
q, k, v = torch.randn(3, 2, 4, 64, 32).bfloat16()
is_ahead = torch.ones(64, 64).triu(1).bool()
scores = (q @ k.mT / 32**0.5).masked_fill(is_ahead, -torch.inf)
print(scores.softmax(-1) @ v)
