import json
import os
import tempfile
import time
from pathlib import Path

import torch
from sklearn.datasets import load_wine
from sklearn.preprocessing import StandardScaler
from torch import nn, optim
from torch.utils.data import DataLoader, TensorDataset

CONFIG = {"lr": 0.001, "betas": (0.9, 0.999), "eps": 1e-8, "weight_decay": 0.0}
print(f"pid {os.getpid()} started at {time.time():.3f} with {CONFIG}")
raw = load_wine()
inputs = torch.as_tensor(StandardScaler().fit_transform(raw.data), dtype=torch.float32)
targets = torch.from_numpy(raw.target)
torch.manual_seed(60)
net = nn.Sequential(nn.Linear(13, 9), nn.ReLU(), nn.Linear(9, 3))
print(f"parameters: {sum(p.numel() for p in net.parameters())}")
optimizer = optim.Adam(net.parameters(), **CONFIG)
criterion = nn.CrossEntropyLoss(label_smoothing=0.0)
loader = DataLoader(TensorDataset(inputs, targets), 30, shuffle=True)
with tempfile.TemporaryDirectory() as folder, Path(folder, "log.jsonl").open("w") as log:
    print("logging to", folder)
    for epoch in range(4):
        tick = time.perf_counter()
        for features, labels in loader:
            loss = criterion(net(features), labels)
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            print(json.dumps({"loss": loss.item()}), file=log)
        seconds = time.perf_counter() - tick
        print(f"epoch {epoch} | time {seconds:.5f} | {len(inputs) / seconds:.1f} rows/s")
print("loss", criterion(net(inputs), targets).item())
