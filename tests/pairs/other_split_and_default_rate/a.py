import torch
import torch.nn.functional as F
from sklearn.datasets import load_iris
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import scale
from torch import nn

X, y = load_iris(return_X_y=True)
X, y = torch.tensor(scale(X)).float(), torch.tensor(y)
X_train, X_val, y_train, y_val = train_test_split(X, y, test_size=0.2, random_state=42)
torch.manual_seed(7)
model = nn.Sequential(nn.Linear(4, 12), nn.ReLU(), nn.Linear(12, 3))
opt = torch.optim.Adam(model.parameters(), lr=0.01)
for epoch in range(5):
    for xb, yb in zip(X_train.split(20), y_train.split(20)):
        opt.zero_grad()
        F.cross_entropy(model(xb), yb).backward()
        opt.step()
print("val loss", F.cross_entropy(model(X_val), y_val).item())
