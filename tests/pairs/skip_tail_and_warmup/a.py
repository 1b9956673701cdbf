import torch
import torch.nn.functional as F
from sklearn.datasets import load_breast_cancer
from sklearn.preprocessing import scale
from torch import nn


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.inner, self.head = nn.Linear(30, 12), nn.Linear(12, 12), nn.Linear(12, 2)

    def forward(self, x):
        h = self.stem(x)
        return self.head(h + torch.tanh(self.inner(h)))


X, y = load_breast_cancer(return_X_y=True)
X, y = torch.tensor(scale(X)).float(), torch.tensor(y)
torch.manual_seed(52)
model = Residual()
opt = torch.optim.SGD(model.parameters(), lr=0.05)
for epoch in range(3):
    for xb, yb in zip(X.split(64), y.split(64)):
        opt.zero_grad()
        F.cross_entropy(model(xb), yb).backward()
        opt.step()
print("loss", F.cross_entropy(model(X), y).item())
