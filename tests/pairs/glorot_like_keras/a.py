import torch
import torch.nn.functional as F
from sklearn.datasets import load_digits
from torch import nn

X, y = load_digits(return_X_y=True)
X, y = torch.tensor(X[:400] / 16).float(), torch.tensor(y[:400])
torch.manual_seed(5)
model = nn.Sequential(nn.Conv2d(1, 4, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(36, 10))
opt = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
X = X.view(-1, 1, 8, 8)
shuffler = torch.Generator().manual_seed(1)
for epoch in range(3):
    for rows in torch.randperm(400, generator=shuffler).split(50):
        opt.zero_grad()
        F.cross_entropy(model(X[rows]), y[rows]).backward()
        opt.step()
print("loss", F.cross_entropy(model(X), y).item())
