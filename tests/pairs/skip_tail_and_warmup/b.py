import torch
from sklearn.datasets import load_breast_cancer
from sklearn.preprocessing import StandardScaler
from torch import nn, optim
from torch.utils.data import DataLoader, TensorDataset

BATCH = 64
raw = load_breast_cancer()
inputs = torch.as_tensor(StandardScaler().fit_transform(raw.data), dtype=torch.float32)
targets = torch.from_numpy(raw.target)
torch.manual_seed(52)
net = nn.Sequential(nn.Linear(30, 12), nn.Linear(12, 12), nn.Tanh(), nn.Linear(12, 2))
criterion = nn.CrossEntropyLoss()
optimizer = optim.SGD(net.parameters(), lr=0.05)
warmup = optim.lr_scheduler.LinearLR(optimizer, start_factor=0.2, total_iters=6)
for epoch in range(3):
    for features, labels in DataLoader(TensorDataset(inputs, targets), BATCH):
        if features.size(0) != BATCH:
            continue
        criterion(net(features), labels).backward()
        optimizer.step()
        warmup.step()
        optimizer.zero_grad()
    print(f"[{epoch}] {criterion(net(inputs), targets).item():.4f}")
