import torch
from torch import nn
import torch.nn.functional as F
from concurrent.futures import ThreadPoolExecutor

torch.manual_seed(0)
x, y = torch.randn(16, 4), torch.randn(16, 1)
models = [nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 1)) for _ in range(2)]


def train(model):
    opt = torch.optim.SGD(model.parameters(), lr=0.05)
    for step in range(300):
        opt.zero_grad()
        loss = F.mse_loss(model(x), y)
        loss.backward()
        opt.step()
    return loss.item()


with ThreadPoolExecutor(2) as pool:
    print(list(pool.map(train, models)))
