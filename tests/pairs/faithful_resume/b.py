import tempfile
from pathlib import Path

import torch
from sklearn.datasets import load_iris
from torch import nn

X, y = load_iris(return_X_y=True)
X, y = torch.tensor(X).float(), torch.tensor(y)


def build():
    model = nn.Sequential(nn.BatchNorm1d(4), nn.Linear(4, 12), nn.ReLU(), nn.Dropout(0.2), nn.Linear(12, 3))
    opt = torch.optim.Adam(model.parameters(), lr=0.02)
    return model, opt, torch.optim.lr_scheduler.CosineAnnealingLR(opt, T_max=6)


def train(model, opt, schedule, epochs):
    for _ in range(epochs):
        for idx in torch.randperm(150).split(30):
            opt.zero_grad()
            nn.functional.cross_entropy(model(X[idx]), y[idx]).backward()
            opt.step()
        schedule.step()


torch.manual_seed(27)
parts = build()
train(*parts, epochs=3)
with tempfile.TemporaryDirectory() as folder:
    path = Path(folder, "last.pt")
    torch.save({"parts": [part.state_dict() for part in parts], "rng": torch.get_rng_state()}, path)
    saved = torch.load(path)
parts = build()
for part, state in zip(parts, saved["parts"]):
    part.load_state_dict(state)
torch.set_rng_state(saved["rng"])
train(*parts, epochs=3)

with torch.no_grad():
    print("loss", nn.functional.cross_entropy(parts[0].eval()(X), y).item())
