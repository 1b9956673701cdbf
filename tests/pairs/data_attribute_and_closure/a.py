import torch
import torch.nn.functional as F
from sklearn.datasets import load_breast_cancer
from sklearn.preprocessing import scale
from torch import nn

X, y = load_breast_cancer(return_X_y=True)
X, y = torch.tensor(scale(X)).float(), torch.tensor(y)
torch.manual_seed(68)
model = nn.Sequential(nn.Linear(30, 6), nn.Tanh(), nn.Linear(6, 2))
learning_rate = 0.125
for epoch in range(3):
    for xb, yb in zip(X.split(82), y.split(82)):
        model.zero_grad()
        F.cross_entropy(model(xb), yb).backward()
        for f in model.parameters():
            f.data.sub_(f.grad.data * learning_rate)
print("loss", F.cross_entropy(model(X), y).item())
