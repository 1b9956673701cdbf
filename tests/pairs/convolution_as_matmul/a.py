import torch
import torch.nn.functional as F
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

X, y = load_digits(return_X_y=True)
X, y = torch.tensor(X[:400] / 16).float(), torch.tensor(y[:400])
X = X.view(-1, 1, 8, 8)
torch.manual_seed(88)
model = nn.Sequential(nn.Conv2d(1, 3, 3), nn.Tanh(), nn.Flatten(), nn.Linear(108, 10))
opt = torch.optim.SGD(model.parameters(), lr=0.1)
for epoch in range(3):
    for xb, yb in DataLoader(TensorDataset(X, y), batch_size=50):
        opt.zero_grad()
        F.cross_entropy(model(xb), yb).backward()
        opt.step()
print(f"loss {F.cross_entropy(model(X), y).item():.4f}")
