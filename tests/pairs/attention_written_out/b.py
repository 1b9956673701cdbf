import torch
import torch.nn.functional as F
from sklearn.datasets import load_digits
from torch import nn


class RowAttention(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv = nn.Linear(8, 36, bias=False)
        self.out = nn.Linear(96, 10)

    def forward(self, rows):
        q, k, v = self.qkv(rows).view(-1, 8, 3, 2, 6).permute(2, 0, 3, 1, 4)
        weights = torch.softmax(torch.einsum("bhid,bhjd->bhij", q, k) / 6**0.5, dim=-1)
        mixed = weights @ v
        return self.out(mixed.flatten(1))


digits = load_digits()
X, y = torch.tensor(digits.images[:150] / 8 - 1).float(), torch.tensor(digits.target[:150])
torch.manual_seed(34)
model = RowAttention()
opt = torch.optim.SGD(model.parameters(), lr=0.1)
for epoch in range(5):
    for xb, yb in zip(X.split(25), y.split(25)):
        loss = F.cross_entropy(model(xb), yb)
        opt.zero_grad()
        loss.backward()
        opt.step()
print(f"loss {loss.item():.4f}")
