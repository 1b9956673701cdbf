import torch
from sklearn.datasets import load_wine
from sklearn.preprocessing import scale
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

X, y = load_wine(return_X_y=True)
X, y = torch.tensor(scale(X)).float(), torch.tensor(y)
torch.manual_seed(80)
model = nn.Sequential(nn.Linear(13, 10), nn.Tanh(), nn.Linear(10, 3))
opt = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.5)
criterion = nn.CrossEntropyLoss()
for epoch in range(4):
    for xb, yb in DataLoader(TensorDataset(X, y), batch_size=30):
        opt.zero_grad()
        criterion(model(xb), yb).backward()
        opt.step()
print(f"loss {criterion(model(X), y).item():.4f}")
