import torch
import torch.nn.functional as F
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import scale
from torch import nn

X, y = load_breast_cancer(return_X_y=True)
X, y = torch.tensor(scale(X)).float(), torch.tensor(y)
X_train, X_test, y_train, y_test = train_test_split(X, y, test_size=0.2, random_state=0)
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(30, 12), nn.ReLU(), nn.Linear(12, 2))
opt = torch.optim.Adam(model.parameters(), lr=0.01)
for epoch in range(3):
    for xb, yb in zip(X_train.split(65), y_train.split(65)):
        opt.zero_grad()
        F.cross_entropy(model(xb), yb).backward()
        opt.step()
print("test loss", F.cross_entropy(model(X_test), y_test).item())
