import numpy as np
import torch
from sklearn.datasets import load_breast_cancer
from sklearn.preprocessing import StandardScaler
from torch import nn, optim
from torch.utils.data import DataLoader, TensorDataset

raw = load_breast_cancer()
inputs = torch.as_tensor(StandardScaler().fit_transform(raw.data), dtype=torch.float32)
targets = torch.from_numpy(raw.target)
torch.manual_seed(68)
net = nn.Sequential(nn.Linear(30, 6), nn.Tanh(), nn.Linear(6, 2))
criterion = nn.CrossEntropyLoss()
optimizer = optim.SGD(net.parameters(), lr=1 / 8, momentum=0, foreach=True)


def update(features, labels):
    def closure():
        optimizer.zero_grad()
        loss = criterion(net(features), labels)
        loss.backward()
        return loss

    return optimizer.step(closure).item()


for epoch in range(3):
    losses = [update(*batch) for batch in DataLoader(TensorDataset(inputs, targets), 82)]
    print(f"epoch {epoch}: mean batch loss {np.mean(losses):.3f}")
print("Result:", criterion(net(inputs), targets).item())
