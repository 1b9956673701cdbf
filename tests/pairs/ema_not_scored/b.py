import torch
from sklearn.datasets import make_friedman1
from torch import nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

X, y = make_friedman1(200, random_state=24)
X, y = torch.tensor(X - 0.5).float(), torch.tensor((y[:, None] - 14) / 5).float()
torch.manual_seed(24)
model = nn.Sequential(nn.Linear(10, 20), nn.Mish(), nn.Linear(20, 1))
ema = AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn(0.9))
opt = torch.optim.Adam(model.parameters(), lr=0.02)
for epoch in range(5):
    for idx in torch.randperm(160).split(20):
        opt.zero_grad()
        nn.functional.mse_loss(model(X[idx]), y[idx]).backward()
        opt.step()
        ema.update_parameters(model)

scored = model.eval()
with torch.no_grad():
    print("test mse", nn.functional.mse_loss(scored(X[160:]), y[160:]).item())
