import argparse

import torch
import torch.nn.functional as F
from sklearn.datasets import load_digits
from torch import nn, optim
from torch.utils.data import DataLoader, TensorDataset


class FeedForward(nn.Module):
    def __init__(self, width, p_drop):
        super().__init__()
        self.up = nn.Linear(64, width)
        self.down = nn.Linear(width, 10)
        self.p_drop = p_drop

    def forward(self, x):
        return self.down(F.dropout(F.relu(self.up(x)), self.p_drop, training=self.training))


parser = argparse.ArgumentParser()
parser.add_argument("--width", type=int, default=32)
parser.add_argument("--dropout", type=float, default=0.2)
args = parser.parse_args()
print(args)
raw = load_digits()
inputs = torch.as_tensor(raw.data[:400] / 16.0, dtype=torch.float32)
targets = torch.LongTensor(raw.target[:400])
torch.manual_seed(44)
net = FeedForward(args.width, args.dropout)
optimizer = optim.Adam(net.parameters(), lr=0.01)
xent = nn.CrossEntropyLoss()
for _ in range(3):
    for pixels, digit in DataLoader(TensorDataset(inputs, targets), 50, shuffle=True):
        xent(net(pixels), digit).backward()
        optimizer.step()
        optimizer.zero_grad()
with torch.no_grad():
    print(f"=> {xent(net.eval()(inputs), targets):.4f}")
