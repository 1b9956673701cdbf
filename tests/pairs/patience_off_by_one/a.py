import torch
from sklearn.datasets import make_friedman1
from torch import nn


class EarlyStopper:
    def __init__(self, patience, min_delta):
        self.patience, self.min_delta = patience, min_delta
        self.best, self.bad = float("inf"), 0

    def should_stop(self, loss):
        if loss < self.best - self.min_delta:
            self.best, self.bad = loss, 0
        else:
            self.bad += 1
        return self.bad >= self.patience


X, y = make_friedman1(160, noise=1.0, random_state=9)
X, y = torch.tensor(X - 0.5).float(), torch.tensor((y - 14) / 5).float()
torch.manual_seed(9)
model = nn.Sequential(nn.Linear(10, 16), nn.Tanh(), nn.Linear(16, 1), nn.Flatten(0))
opt = torch.optim.Adam(model.parameters(), lr=0.03)
mse = nn.MSELoss()
stopper = EarlyStopper(patience=2, min_delta=0.02)
for epoch in range(24):
    for rows in torch.randperm(120).chunk(4):
        opt.zero_grad()
        mse(model(X[rows]), y[rows]).backward()
        opt.step()
    with torch.no_grad():
        val_loss = mse(model(X[120:]), y[120:]).item()
    if stopper.should_stop(val_loss):
        break
print("stopped after epoch", epoch, "at", val_loss)
