import torch
from torch import nn


class MajorityVote(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(6, 8)
        self.layer = nn.TransformerEncoderLayer(8, 2, 16, dropout=0.0, batch_first=True)
        self.out = nn.Linear(8, 6)

    def forward(self, tokens):
        return self.out(self.layer(self.embed(tokens)).mean(1))


def make_optimizer(model):
    groups = [
        {"params": [p for p in model.parameters() if p.ndim > 1]},
        {"params": [p for p in model.parameters() if p.ndim == 1], "weight_decay": 0.0},
    ]
    return torch.optim.AdamW(groups, lr=0.01, weight_decay=0.1)


torch.manual_seed(22)
model = MajorityVote()
opt = make_optimizer(model)
for step in range(25):
    tokens = torch.randint(6, (16, 7))
    loss = nn.functional.cross_entropy(model(tokens), tokens.mode(1).values)
    loss.backward()
    opt.step()
    opt.zero_grad()
print("loss", loss.item())
