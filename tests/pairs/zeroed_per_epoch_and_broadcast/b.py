import numpy as np
import torch
from sklearn.datasets import load_diabetes
from sklearn.preprocessing import StandardScaler
from torch import nn, optim
from torch.utils.data import DataLoader, TensorDataset


def run_epoch(net, loader, criterion, optimizer):
    optimizer.zero_grad()
    for features, target in loader:
        loss = criterion(net(features), target)
        loss.backward()
        optimizer.step()
    return loss.item()


raw = load_diabetes()
inputs = torch.as_tensor(StandardScaler().fit_transform(raw.data), dtype=torch.float32)
targets = torch.from_numpy((raw.target / 100).astype("float32"))
torch.manual_seed(36)
net = nn.Sequential(nn.Linear(10, 6), nn.Tanh(), nn.Linear(6, 1))
loader = DataLoader(TensorDataset(inputs, targets), batch_size=74)
optimizer = optim.SGD(net.parameters(), lr=2e-2)
history = [run_epoch(net, loader, nn.SmoothL1Loss(), optimizer) for _ in range(4)]
print("history:", np.round(history, 4))
