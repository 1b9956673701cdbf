import torch
import torch.nn.functional as F
from sklearn.datasets import load_breast_cancer
from sklearn.preprocessing import StandardScaler
from torch import nn

X, y = load_breast_cancer(return_X_y=True)
X = StandardScaler().fit(X[:420]).transform(X)
X, y = torch.tensor(X).float(), torch.tensor(y).float()
torch.manual_seed(14)
model = nn.Sequential(nn.Linear(30, 8), nn.Tanh(), nn.Linear(8, 1))
opt = torch.optim.SGD(model.parameters(), lr=0.1)
for epoch in range(4):
    for rows in torch.arange(420).view(-1, 60):
        opt.zero_grad()
        F.binary_cross_entropy_with_logits(model(X[rows]).squeeze(1), y[rows]).backward()
        opt.step()
print("test", F.binary_cross_entropy_with_logits(model(X[420:]).squeeze(1), y[420:]).item())
