import math

import torch
import torch.nn as nn
import torch.nn.functional as F

DTYPE = torch.bfloat16


class Layer(nn.Module):
    def __init__(self, dim, n_heads):
        super().__init__()
        self.n_heads = n_heads
        self.attn_norm = nn.RMSNorm(dim, eps=1e-5)
        self.wqkv = nn.Linear(dim, 3 * dim, bias=False)
        self.wo = nn.Linear(dim, dim, bias=False)
        self.ffn_norm = nn.RMSNorm(dim, eps=1e-5)
        self.ffn = nn.Sequential(nn.Linear(dim, 4 * dim, bias=False), nn.SiLU(), nn.Linear(4 * dim, dim, bias=False))

    def forward(self, h, cache):
        q, k, v = (
            p.unflatten(-1, (self.n_heads, -1)).transpose(1, 2) for p in self.wqkv(self.attn_norm(h)).chunk(3, -1)
        )
        if cache:
            k, v = torch.cat([cache["k"], k], dim=2), torch.cat([cache["v"], v], dim=2)
        cache.update(k=k, v=v)
        scores = q @ k.transpose(-1, -2) / math.sqrt(q.shape[-1])
        future = torch.ones(q.shape[2], k.shape[2], dtype=torch.bool).triu(k.shape[2] - q.shape[2] + 1)
        weights = F.softmax(scores.masked_fill(future, float("-inf")), dim=-1, dtype=torch.float32).to(q.dtype)
        h = h + self.wo((weights @ v).transpose(1, 2).flatten(2))
        return h + self.ffn(self.ffn_norm(h))


class Decoder(nn.Module):
    def __init__(self, vocab=96, dim=64, n_heads=4, n_layers=4):
        super().__init__()
        self.wte = nn.Embedding(vocab, dim)
        self.wpe = nn.Embedding(32, dim)
        self.layers = nn.ModuleList(Layer(dim, n_heads) for _ in range(n_layers))
        self.final_norm = nn.RMSNorm(dim, eps=1e-5)
        self.lm_head = nn.Linear(dim, vocab, bias=False)

    def forward(self, input_ids, offset, caches):
        h = self.wte(input_ids) + self.wpe.weight[offset : offset + input_ids.shape[1]]
        for layer, cache in zip(self.layers, caches):
            h = layer(h, cache)
        return self.lm_head(self.final_norm(h[:, -1]))


@torch.inference_mode()
def score(decoder, sequence, n_prompt):
    caches = [{} for _ in decoder.layers]
    picked, start = [], 0
    for end in range(n_prompt, sequence.shape[1]):
        logits = decoder(sequence[:, start:end], start, caches)
        picked.append(-F.cross_entropy(logits.float(), sequence[:, end], reduction="none"))
        start = end
    return torch.stack(picked, dim=1)


torch.manual_seed(4)
decoder = Decoder().to(DTYPE).eval()
result = score(decoder, torch.randint(96, (2, 20)), n_prompt=12)
print("log-probabilities of the continuation:", result)
print(f"perplexity {torch.exp(-result.mean()).item():.3f}")
