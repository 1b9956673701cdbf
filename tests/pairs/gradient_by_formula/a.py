import torch
import torch.nn.functional as F
from sklearn.datasets import load_diabetes
from sklearn.preprocessing import scale
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

X, y = load_diabetes(return_X_y=True)
X, y = torch.tensor(scale(X)).float(), torch.tensor(y / 100).float()
torch.manual_seed(82)
model = nn.Linear(10, 1)
opt = torch.optim.SGD(model.parameters(), lr=0.03)
for epoch in range(4):
    for xb, yb in DataLoader(TensorDataset(X, y[:, None]), batch_size=70):
        opt.zero_grad()
        F.mse_loss(model(xb), yb).backward()
        opt.step()
print(f"mse {F.mse_loss(model(X), y[:, None]).item():.4f}")
