import torch
from sklearn.datasets import make_regression
from torch import nn
from torch.utils.checkpoint import checkpoint


class ResidualMLP(nn.Module):
    def __init__(self, width=12):
        super().__init__()
        self.stem = nn.Linear(6, width)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.Linear(width, width), nn.ReLU(inplace=True), nn.Dropout(0.1)) for _ in range(2)
        )
        self.head = nn.Linear(width, 2)

    def forward(self, x):
        x = self.stem(x)
        for block in self.blocks:
            x = x + checkpoint(block, x, use_reentrant=False)
        return self.head(x)


X, y = make_regression(128, 6, n_targets=2, noise=5, random_state=21)
X, y = torch.tensor(X).float(), torch.tensor(y / 100).float()
torch.manual_seed(21)
model = ResidualMLP()
opt = torch.optim.AdamW(model.parameters(), lr=0.01)
norms = []
for epoch in range(6):
    for idx in torch.randperm(128).split(32):
        opt.zero_grad(set_to_none=False)
        loss = nn.functional.mse_loss(model(X[idx]), y[idx])
        loss.backward()
        norms.append(torch.stack([p.grad.norm() for p in model.parameters()]).norm().item())
        opt.step()
print("loss", loss.item())
