import numpy as np
import torch
from sklearn.datasets import load_wine
from sklearn.preprocessing import StandardScaler
from torch import nn, optim

raw = load_wine()
inputs = torch.as_tensor(StandardScaler().fit_transform(raw.data), dtype=torch.float32)
targets = torch.from_numpy(raw.target)
np.random.seed(9)
torch.manual_seed(9)
net = nn.Sequential(nn.Linear(13, 12), nn.ReLU(), nn.Linear(12, 3))
optimizer = optim.Adam(net.parameters(), lr=0.02)
ce = nn.CrossEntropyLoss()
x_train, y_train = inputs, targets
for ep in range(4):
    perm = np.random.permutation(178)
    x_train = x_train[perm]
    y_train = targets[perm]
    total = 0.0
    for start in range(0, 178, 32):
        cost = ce(net(x_train[start : start + 32]), y_train[start : start + 32])
        optimizer.zero_grad()
        cost.backward()
        optimizer.step()
        total += cost.item()
    print("[%d] running loss: %.3f" % (ep + 1, total / 6))
print("Finished Training: %.4f" % ce(net(inputs), targets).item())
