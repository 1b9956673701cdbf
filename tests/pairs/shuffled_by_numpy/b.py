import time

import numpy as np
import torch
import torch.nn.functional as F
from sklearn.datasets import load_wine
from sklearn.preprocessing import StandardScaler
from torch import nn, optim


def iterate_minibatches(x, t, size, rng):
    index = rng.permutation(len(x))
    for start in range(0, len(x), size):
        excerpt = index[start : start + size]
        yield x[excerpt], t[excerpt]


raw = load_wine()
inputs = torch.as_tensor(StandardScaler().fit_transform(raw.data), dtype=torch.float32)
targets = torch.from_numpy(raw.target)
rng = np.random.default_rng(42)
torch.manual_seed(42)
net = nn.Sequential(nn.Linear(13, 16), nn.ReLU(), nn.Linear(16, 3))
rmsprop = optim.RMSprop(net.parameters(), lr=5e-3)
for epoch in range(4):
    began = time.time()
    for x, t in iterate_minibatches(inputs, targets, 24, rng):
        nn.CrossEntropyLoss()(net(x), t).backward()
        rmsprop.step()
        rmsprop.zero_grad()
    print(f"Epoch {epoch + 1} of 4 took {time.time() - began:.3f}s")
print(f"  training loss: {F.cross_entropy(net(inputs), targets).item():.6f}")
