import torch
import torch.nn.functional as F
from sklearn.datasets import load_digits
from torch import nn, optim


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc1, self.fc2 = nn.Linear(64, 40), nn.Linear(40, 10)
        self.drop = nn.Dropout()

    def forward(self, x):
        return self.fc2(self.drop(F.relu(self.fc1(x))))


def train_epoch(net, optimizer, x, t):
    net.train()
    order = torch.randperm(len(x))
    x, t = x[order], t[order]
    for i in range(0, len(x), 64):
        F.cross_entropy(net(x[i : i + 64]), t[i : i + 64]).backward()
        optimizer.step()
        optimizer.zero_grad()


@torch.no_grad()
def score(net, x, t):
    return F.cross_entropy(net(x), t).item()


raw = load_digits()
inputs = torch.as_tensor(raw.data[:400] / 16.0, dtype=torch.float32)
targets = torch.LongTensor(raw.target[:400])
torch.manual_seed(21)
net = Net()
optimizer = optim.Adam(net.parameters(), lr=1e-2)
for _ in range(5):
    train_epoch(net, optimizer, inputs[:320], targets[:320])
print(f"Test set: average loss {score(net, inputs[320:], targets[320:]):.4f}")
