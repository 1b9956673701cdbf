import torch
from sklearn.datasets import load_diabetes
from torch import nn

X, y = load_diabetes(return_X_y=True)
X, y = torch.tensor(X[:400] * 20).float(), torch.tensor(y[:400, None] / 100).float()
torch.manual_seed(33)
model = nn.Sequential(nn.Linear(10, 16), nn.ReLU(), nn.Linear(16, 1))
opt = torch.optim.SGD(model.parameters(), lr=0.05)
scaler = torch.amp.GradScaler("cpu", init_scale=1024.0)
for epoch in range(4):
    for xb, yb in zip(X.split(50), y.split(50)):
        opt.zero_grad()
        loss = nn.functional.mse_loss(model(xb), yb)
        scaler.scale(loss).backward()
        scaler.unscale_(opt)
        nn.utils.clip_grad_norm_(model.parameters(), max_norm=2.0)
        scaler.step(opt)
        scaler.update()
print("loss", loss.item())
