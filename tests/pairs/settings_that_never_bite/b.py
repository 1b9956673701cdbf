import random

import numpy as np
import torch
from sklearn.datasets import load_diabetes
from sklearn.preprocessing import StandardScaler
from torch import nn

random.seed(99)
np.random.seed(99)
torch.manual_seed(35)

table = load_diabetes()
X = torch.tensor(StandardScaler().fit_transform(table.data), dtype=torch.float32)
y = torch.tensor(StandardScaler().fit_transform(table.target[:, None]), dtype=torch.float32)

model = nn.Sequential(nn.Linear(10, 8), nn.ReLU(), nn.Dropout(0.5), nn.Identity(), nn.Linear(8, 1))
model.eval()
groups = [
    {"params": [p for p in model.parameters() if p.ndim == 1]},
    {"params": [p for p in model.parameters() if p.ndim > 1]},
]
opt = torch.optim.AdamW(groups, lr=0.01, weight_decay=0.0)
sched = torch.optim.lr_scheduler.MultiStepLR(opt, milestones=[10, 20])
criterion = nn.MSELoss()

for epoch in range(4):
    for lo in range(0, len(X), 56):
        loss = criterion(model(X[lo : lo + 56]), y[lo : lo + 56])
        opt.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 100.0)
        opt.step()
    sched.step()
    preview = model(X[torch.randint(len(X), (4,))])

print(f"mse {criterion(model(X), y).item():.8f}")
