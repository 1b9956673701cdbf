from collections import OrderedDict

import torch
from sklearn.datasets import load_digits
from torch import nn


def backbone():
    return nn.Sequential(OrderedDict(conv=nn.Conv1d(8, 6, 3), act=nn.ReLU(), flat=nn.Flatten(), fc=nn.Linear(36, 10)))


digits = load_digits(n_class=3)
X, y = torch.tensor(digits.images[:180] / 16).float(), torch.tensor(digits.target[:180])
torch.manual_seed(23)
model = backbone()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
model.fc = nn.Linear(model.fc.in_features, 3)

for epoch in range(5):
    for start in range(0, 180, 30):
        model.zero_grad()
        loss = nn.functional.cross_entropy(model(X[start : start + 30]), y[start : start + 30])
        loss.backward()
        optimizer.step()
print("loss", loss.item())
