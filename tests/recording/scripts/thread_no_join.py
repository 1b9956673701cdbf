import torch
from torch import nn
import torch.nn.functional as F
import threading

torch.manual_seed(0)
x, y = torch.randn(16, 4), torch.randn(16, 1)
model = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 1))
opt = torch.optim.SGD(model.parameters(), lr=0.05)


def train():
    for step in range(8):
        opt.zero_grad()
        loss = F.mse_loss(model(x), y)
        loss.backward()
        opt.step()
        __import__("time").sleep(0.05)
    print("loss", loss.item())


threading.Thread(target=train).start()
