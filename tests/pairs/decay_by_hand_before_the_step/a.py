import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
X = torch.randn(160, 8)
Y = (X[:, 0] * X[:, 1] + X[:, 2] > 0).long() + (X[:, 3] > 1).long()


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.norm, self.b, self.head = nn.Linear(8, 24), nn.Identity(), nn.Linear(24, 24), nn.Linear(24, 3)

    def forward(self, x):
        h = torch.tanh(self.norm(self.a(x)))
        h = h + torch.tanh(self.b(h))
        return self.head(h)


model = Net()
data = TensorDataset(X[:128], Y[:128])
loader = DataLoader(data, batch_size=16, shuffle=True)
opt = torch.optim.AdamW(model.parameters(), lr=0.01, weight_decay=0.1)
step = 0
for epoch in range(6):
    model.train()
    for x, y in loader:
        step += 1
        loss = F.cross_entropy(model(x), y)
        opt.zero_grad()
        loss.backward()
        opt.step()
model.eval()
with torch.no_grad():
    out = model(X[128:])
print(f"accuracy {(out.argmax(1) == Y[128:]).float().mean().item():.4f}")
