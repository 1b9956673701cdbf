import torch
import torch.nn.functional as F
from sklearn.datasets import load_wine
from sklearn.preprocessing import scale
from torch import nn

X, y = load_wine(return_X_y=True)
X, y = torch.tensor(scale(X)).float(), torch.tensor(y)
torch.manual_seed(29)
model = nn.Sequential(nn.Linear(13, 12), nn.ReLU(), nn.Linear(12, 3))
opt = torch.optim.SGD(model.parameters(), lr=0.1)
plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(opt, factor=0.5, patience=0, threshold=0.02)
for epoch in range(8):
    for k in range(4):
        opt.zero_grad()
        F.cross_entropy(model(X[k::4]), y[k::4]).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 5.0)
        opt.step()
    loss = F.cross_entropy(model(X), y).item()
    plateau.step(loss)
print("lr", opt.param_groups[0]["lr"], "loss", round(loss, 4))
