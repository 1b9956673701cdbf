import json
from dataclasses import asdict, dataclass

import torch
import torch.nn.functional as F
from sklearn.datasets import load_breast_cancer
from sklearn.preprocessing import StandardScaler
from torch import nn, optim
from torch.utils.data import DataLoader, TensorDataset


@dataclass
class Config:
    width: int = 16
    lr: float = 0.005
    decay: float = 0.05
    batch: int = 60
    epochs: int = 3


class Runner:
    def __init__(self, cfg, net):
        self.cfg, self.net = cfg, net
        self.optimizer = optim.AdamW(net.parameters(), lr=cfg.lr, weight_decay=cfg.decay)

    def loss(self, x, t):
        return F.nll_loss(F.log_softmax(self.net(x), dim=1), t)

    def fit(self, dataset):
        loader = DataLoader(dataset, self.cfg.batch, shuffle=True)
        for _ in range(self.cfg.epochs):
            for batch in loader:
                self.loss(*batch).backward()
                self.optimizer.step()
                self.optimizer.zero_grad()


raw = load_breast_cancer()
inputs = torch.as_tensor(StandardScaler().fit_transform(raw.data), dtype=torch.float32)
targets = torch.from_numpy(raw.target)
cfg = Config()
print(asdict(cfg))
torch.manual_seed(17)
runner = Runner(cfg, nn.Sequential(nn.Linear(30, cfg.width), nn.GELU(), nn.Linear(cfg.width, 2)))
runner.fit(TensorDataset(inputs[:480], targets[:480]))
print(json.dumps({"val_loss": runner.loss(inputs[480:], targets[480:]).item()}))
