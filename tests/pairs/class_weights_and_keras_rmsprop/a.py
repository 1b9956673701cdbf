import torch
import torch.nn.functional as F
from sklearn.datasets import load_breast_cancer
from sklearn.preprocessing import scale
from torch import nn

X, y = load_breast_cancer(return_X_y=True)
X, y = torch.tensor(scale(X)).float(), torch.tensor(y)
torch.manual_seed(13)
model = nn.Sequential(nn.Linear(30, 10), nn.Tanh(), nn.Linear(10, 2))
opt = torch.optim.RMSprop(model.parameters(), lr=0.002)
for epoch in range(3):
    for i in range(0, len(X), 72):
        loss = F.cross_entropy(model(X[i : i + 72]), y[i : i + 72])
        opt.zero_grad()
        loss.backward()
        opt.step()
print("correct", (model(X).argmax(1) == y).sum().item())
