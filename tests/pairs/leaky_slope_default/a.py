import torch
from sklearn.datasets import load_diabetes
from sklearn.preprocessing import scale
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

X, y = load_diabetes(return_X_y=True)
X, y = torch.tensor(scale(X)).float(), torch.tensor(y / 100).float()
torch.manual_seed(8)
model = nn.Sequential(nn.Linear(10, 16), nn.LeakyReLU(0.2), nn.Linear(16, 1), nn.Flatten(0))
opt = torch.optim.Adam(model.parameters(), lr=0.01)
criterion = nn.MSELoss()
for epoch in range(4):
    for xb, yb in DataLoader(TensorDataset(X, y), batch_size=64):
        opt.zero_grad()
        criterion(model(xb), yb).backward()
        opt.step()
print("mse", criterion(model(X), y).item())
