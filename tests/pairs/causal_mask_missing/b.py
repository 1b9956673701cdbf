import torch
import torch.nn.functional as F
from torch import nn

TEXT = "it was the best of times, it was the worst of times, it was the age of wisdom, " * 3
vocab = sorted(set(TEXT))
stream = torch.tensor([vocab.index(c) for c in TEXT])


class TinyGPT(nn.Module):
    def __init__(self, width=16, block=8):
        super().__init__()
        self.tok = nn.Embedding(len(vocab), width)
        self.pos = nn.Parameter(torch.zeros(block, width))
        self.qkv = nn.Linear(width, 3 * width, bias=False)
        self.norm = nn.LayerNorm(width)
        self.lm_head = nn.Linear(width, len(vocab))

    def forward(self, idx, targets):
        x = self.tok(idx) + self.pos
        q, k, v = self.qkv(x).chunk(3, dim=-1)
        x = x + F.scaled_dot_product_attention(q, k, v)
        return F.cross_entropy(self.lm_head(self.norm(x)).flatten(0, 1), targets.flatten())


def get_batch():
    chunks = torch.stack([stream[i : i + 9] for i in torch.randint(len(stream) - 9, (12,))])
    return chunks[:, :-1], chunks[:, 1:]


torch.manual_seed(1337)
model = TinyGPT()
opt = torch.optim.AdamW(model.parameters(), lr=0.01, betas=(0.9, 0.95))
for it in range(30):
    loss = model(*get_batch())
    opt.zero_grad(set_to_none=True)
    loss.backward()
    opt.step()
print("loss", loss.item())
