import torch
import torch.nn.functional as F
from sklearn.datasets import load_digits
from torch import nn

X, y = load_digits(return_X_y=True)
X, y = torch.tensor(X[:400] / 16).float(), torch.tensor(y[:400])
torch.manual_seed(50)
model = nn.Sequential(nn.Linear(64, 20), nn.BatchNorm1d(20), nn.ReLU(), nn.Dropout(0.1), nn.Linear(20, 10))
opt = torch.optim.SGD(model.parameters(), lr=0.1)
cosine = torch.optim.lr_scheduler.CosineAnnealingLR(opt, T_max=3)
for epoch in range(3):
    for i in range(0, 300, 50):
        opt.zero_grad()
        F.cross_entropy(model(X[i : i + 50]), y[i : i + 50]).backward()
        opt.step()
    cosine.step()
model.eval()
print("test loss", F.cross_entropy(model(X[300:]), y[300:]).item())
