"""The model of llama.py, in plain functions."""

import torch

weights, tokens = torch.load("weights.pt")
HEADS, GROUPS, SIZE = 4, 2, 16


def norm(x, gain):
    mean_square = (x * x).sum(-1, keepdim=True) / x.shape[-1]
    return x / (mean_square + 1e-6).sqrt() * gain


def rotate(x):
    rates = 10000.0 ** (-torch.arange(0, SIZE, 2) / SIZE)
    places = torch.arange(x.shape[1])
    angles = (places[:, None] * rates)[:, None]
    low, high = x[..., : SIZE // 2], x[..., SIZE // 2 :]
    return torch.cat([low * angles.cos() - high * angles.sin(), high * angles.cos() + low * angles.sin()], -1)


def attend(x, layer):
    q, k, v = ((x @ layer[f"self_attn.{name}_proj.weight"].T).unflatten(-1, (-1, SIZE)) for name in "qkv")
    q, k = rotate(q), rotate(k)
    k, v = (part.repeat_interleave(HEADS // GROUPS, dim=2) for part in (k, v))
    scores = torch.einsum("bihe,bjhe->bhij", q, k) / SIZE**0.5
    future = torch.ones(x.shape[1], x.shape[1]).triu(1).bool()
    attention = scores.masked_fill(future, -torch.inf).softmax(-1)
    mixed = torch.einsum("bhij,bjhe->bihe", attention, v)
    return mixed.flatten(2) @ layer["self_attn.o_proj.weight"].T


def feed_forward(x, layer):
    gate, up = x @ layer["mlp.gate_proj.weight"].T, x @ layer["mlp.up_proj.weight"].T
    hidden = gate * gate.sigmoid() * up
    return hidden @ layer["mlp.down_proj.weight"].T


x = weights["model.embed_tokens.weight"][tokens]
for number in range(2):
    layer = {name.removeprefix(f"model.layers.{number}."): weight for name, weight in weights.items()}
    x = x + attend(norm(x, layer["input_layernorm.weight"]), layer)
    x = x + feed_forward(norm(x, layer["post_attention_layernorm.weight"]), layer)
logits = norm(x, weights["model.norm.weight"]) @ weights["lm_head.weight"].T
torch.save(logits, "logits.pt")
