import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
rng = torch.Generator().manual_seed(3)
N_TOKENS, DIM, INNER = 50, 24, 64


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.RMSNorm(DIM, eps=1e-6)
        self.gate = nn.Linear(DIM, INNER, bias=False)
        self.up = nn.Linear(DIM, INNER, bias=False)
        self.down = nn.Linear(INNER, DIM, bias=False)
        self.act = nn.GELU()

    def forward(self, x):
        z = self.norm(x)
        return x + self.down(self.act(self.gate(z)) * self.up(z))


def converted_block():
    scale = 1 + 0.1 * torch.randn(DIM, generator=rng)
    both = torch.randn(2, DIM, INNER, generator=rng) * 0.3
    down = torch.randn(INNER, DIM, generator=rng) * 0.2
    block = Block()
    block.load_state_dict(
        {"norm.weight": scale, "gate.weight": both[0].T, "up.weight": both[1].T, "down.weight": down.T}
    )
    return block


embedding = nn.Embedding.from_pretrained(torch.randn(N_TOKENS, DIM, generator=rng))
stack = nn.Sequential(*[converted_block() for _ in range(4)]).eval()
prompt = torch.randint(N_TOKENS, (4, 10), generator=rng)
with torch.inference_mode():
    out = F.linear(stack(embedding(prompt)), embedding.weight)
print(f"logits mean {out.mean():.4f} max {out.max():.4f}")
