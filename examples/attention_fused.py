"""Causal attention in bfloat16, by torch's fused kernel."""

import torch

torch.manual_seed(0)
q, k, v = torch.randn(3, 2, 4, 64, 32).bfloat16()
print(torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True))
