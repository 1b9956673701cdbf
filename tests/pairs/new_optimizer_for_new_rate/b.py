import torch
import torch.nn.functional as F
from sklearn.datasets import load_digits
from torch import nn, optim

raw = load_digits()
inputs = torch.as_tensor(raw.data[:400] / 16.0, dtype=torch.float32)
targets = torch.LongTensor(raw.target[:400])
torch.manual_seed(40)
net = nn.Sequential(nn.Linear(64, 24), nn.ReLU(), nn.Linear(24, 10))
for rate, epochs in [(0.2, 3), (0.05, 2)]:
    print(f"-- {epochs} epochs at {rate}")
    optimizer = optim.SGD(net.parameters(), lr=rate, momentum=0.9)
    for _ in range(epochs):
        for x, t in zip(inputs.view(5, 80, 64), targets.view(5, 80)):
            optimizer.zero_grad()
            F.cross_entropy(net(x), t).backward()
            optimizer.step()
with torch.no_grad():
    print(f"-- final loss {F.cross_entropy(net(inputs), targets):.4f}")
