import torch
import torch.nn.functional as F
from sklearn.datasets import load_digits
from torch import nn, optim


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.l1 = nn.Linear(64, 18)
        self.l2 = nn.Linear(18, 10)
        self.l1.bias.data.fill_(0)
        self.l2.bias.data.fill_(0)

    def forward(self, x):
        return self.l2(F.relu(self.l1(x)))


raw = load_digits()
inputs = torch.as_tensor(raw.data[:400] / 16.0, dtype=torch.float32)
targets = torch.LongTensor(raw.target[:400])
inputs = (inputs - 0.5) / 0.5
torch.manual_seed(25)
net = Net()
optimizer = optim.SGD(net.parameters(), lr=0.3)
for i in range(30):
    window = slice(i % 10 * 40, i % 10 * 40 + 40)
    loss = F.cross_entropy(net(inputs[window]), targets[window])
    optimizer.zero_grad()
    loss.backward()
    for param in net.parameters():
        param.grad.data.clamp_(-0.02, 0.02)
    optimizer.step()
print("Final loss:", F.cross_entropy(net(inputs), targets).item())
