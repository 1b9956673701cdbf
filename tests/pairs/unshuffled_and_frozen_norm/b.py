import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class Runner:
    def __init__(self):
        digits = load_digits()
        x, y = torch.tensor(digits.images[:260, None] / 16).float(), torch.tensor(digits.target[:260])
        self.loader = DataLoader(TensorDataset(x[:200], y[:200]), batch_size=40)
        self.held_out = x[200:], y[200:]
        self.net = nn.Sequential(
            nn.Conv2d(1, 5, 3, bias=False),
            nn.BatchNorm2d(5),
            nn.ReLU(),
            nn.AvgPool2d(2),
            nn.Flatten(),
            nn.Linear(45, 10),
        )
        self.opt = torch.optim.Adam(self.net.parameters(), lr=0.01)

    def train(self):
        for x, y in self.loader:
            self.opt.zero_grad()
            nn.functional.cross_entropy(self.net(x), y).backward()
            self.opt.step()

    def validate(self):
        x, y = self.held_out
        self.net.eval()
        with torch.no_grad():
            loss = nn.functional.cross_entropy(self.net(x), y)
        return loss.item()


torch.manual_seed(32)
runner = Runner()
for epoch in range(4):
    runner.train()
    print(epoch, runner.validate())
