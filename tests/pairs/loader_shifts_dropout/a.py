import torch
from sklearn.datasets import load_breast_cancer
from sklearn.preprocessing import scale
from torch import nn

X, y = load_breast_cancer(return_X_y=True)
X, y = torch.tensor(scale(X)).float(), torch.tensor(y)

torch.manual_seed(28)
model = nn.Sequential(nn.Linear(30, 16), nn.ReLU(), nn.Dropout(0.3), nn.Linear(16, 2))
opt = torch.optim.SGD(model.parameters(), lr=0.05)
ce = nn.CrossEntropyLoss()

for epoch in range(3):
    for start in range(0, len(X), 64):
        xb, yb = X[start : start + 64], y[start : start + 64]
        opt.zero_grad()
        ce(model(xb), yb).backward()
        opt.step()

print(f"loss {ce(model.eval()(X), y).item():.6f}")
