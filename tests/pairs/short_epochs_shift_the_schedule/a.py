import torch
import torch.nn.functional as F
from sklearn.datasets import load_wine
from sklearn.preprocessing import scale
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

X, y = load_wine(return_X_y=True)
X, y = torch.tensor(scale(X)).float(), torch.tensor(y)
torch.manual_seed(33)
model = nn.Sequential(nn.Linear(13, 10), nn.ELU(), nn.Linear(10, 3))
opt = torch.optim.Adam(model.parameters(), lr=0.02)
decay = torch.optim.lr_scheduler.ExponentialLR(opt, 0.7)
loader = DataLoader(TensorDataset(X, y), batch_size=32, shuffle=True, generator=torch.Generator().manual_seed(2))
for epoch in range(5):
    for xb, yb in loader:
        opt.zero_grad()
        F.cross_entropy(model(xb), yb).backward()
        opt.step()
    decay.step()
print("loss", F.cross_entropy(model(X), y).item())
