import torch
import torch.nn.functional as F
from sklearn.datasets import load_digits
from sklearn.metrics import accuracy_score
from torch import nn

X, y = load_digits(return_X_y=True)
X, y = torch.tensor(X[:400] / 16).float(), torch.tensor(y[:400])
X = X.view(-1, 1, 8, 8)
torch.manual_seed(72)
model = nn.Sequential(nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(144, 10))
opt = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
for epoch in range(3):
    for i in range(0, 300, 50):
        opt.zero_grad()
        F.cross_entropy(model(X[i : i + 50]), y[i : i + 50]).backward()
        opt.step()
model.eval()
print("accuracy", accuracy_score(y[300:], model(X[300:]).argmax(1)))
