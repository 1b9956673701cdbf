from dataclasses import dataclass

import torch
from sklearn.datasets import make_classification
from torch import nn


@dataclass
class Config:
    lr: float = 0.1
    epochs: int = 5
    amp: bool = False


def train(cfg):
    X, y = make_classification(160, 12, n_informative=6, n_classes=4, random_state=14)
    X, y = torch.tensor(X, dtype=torch.float32), torch.tensor(y)
    torch.manual_seed(14)
    model = nn.Sequential(nn.Linear(12, 24), nn.LayerNorm(24), nn.GELU(), nn.Linear(24, 4))
    opt = torch.optim.SGD(model.parameters(), lr=cfg.lr, momentum=0.9)
    for _ in range(cfg.epochs):
        for xb, yb in zip(X.chunk(5), y.chunk(5)):
            with torch.autocast("cpu", dtype=torch.bfloat16, enabled=cfg.amp):
                loss = nn.functional.cross_entropy(model(xb), yb)
            loss.backward()
            opt.step()
            opt.zero_grad()
    return loss.item()


print("loss", train(Config()))
