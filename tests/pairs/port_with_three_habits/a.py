import torch
import torch.nn.functional as F
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

X, y = load_digits(return_X_y=True)
X, y = torch.tensor(X[:400] / 16).float(), torch.tensor(y[:400])
torch.manual_seed(25)
model = nn.Sequential(nn.Linear(64, 18), nn.ReLU(), nn.Linear(18, 10))
opt = torch.optim.SGD(model.parameters(), lr=0.3)
for epoch in range(3):
    for xb, yb in DataLoader(TensorDataset(X, y), batch_size=40):
        opt.zero_grad()
        F.cross_entropy(model(xb), yb).backward()
        opt.step()
print("loss", F.cross_entropy(model(X), y).item())
