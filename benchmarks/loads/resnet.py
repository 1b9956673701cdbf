"""A small residual network with a loader, scored after each epoch: python resnet.py SCALE"""

import sys

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
scale = float(sys.argv[1])
labels = torch.randint(10, (512,))
images = 0.8 * torch.rand(512, 3, 32, 32) + 0.2 * torch.rand(10, 3, 32, 32)[labels]


class Block(nn.Module):
    def __init__(self, inner, outer, stride):
        super().__init__()
        self.main = nn.Sequential(
            *(nn.Conv2d(inner, outer, 3, stride, 1, bias=False), nn.BatchNorm2d(outer), nn.ReLU()),
            *(nn.Conv2d(outer, outer, 3, 1, 1, bias=False), nn.BatchNorm2d(outer)),
        )
        self.skip = nn.Conv2d(inner, outer, 1, stride, bias=False) if stride > 1 else nn.Identity()

    def forward(self, x):
        return F.relu(self.main(x) + self.skip(x))


blocks = Block(8, 8, 1), Block(8, 16, 2), Block(16, 32, 2)
model = nn.Sequential(nn.Conv2d(3, 8, 3, 1, 1), *blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, 10))
optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
rows = torch.utils.data.TensorDataset(images[256:], labels[256:])
for _ in range(30):
    model.train()
    for x, y in torch.utils.data.DataLoader(rows, batch_size=64, shuffle=True):
        optimizer.zero_grad()
        F.cross_entropy(model((x - 0.5) / scale), y).backward()
        optimizer.step()
    model.eval()
    with torch.no_grad():
        print(F.cross_entropy(model((images[:256] - 0.5) / 0.25), labels[:256]).item())
