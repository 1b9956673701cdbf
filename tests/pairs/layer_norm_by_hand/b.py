import torch
from sklearn.datasets import load_breast_cancer
from sklearn.preprocessing import StandardScaler
from torch import nn, optim


class Norm(nn.Module):
    def __init__(self, size):
        super().__init__()
        self.gamma = nn.Parameter(torch.ones(size))
        self.beta = nn.Parameter(torch.zeros(size))

    def forward(self, x):
        centred = x - x.mean(-1, keepdim=True)
        return self.gamma * centred / torch.sqrt(centred.pow(2).mean(-1, keepdim=True) + 1e-5) + self.beta


raw = load_breast_cancer()
inputs = torch.as_tensor(StandardScaler().fit_transform(raw.data), dtype=torch.float32)
targets = torch.from_numpy(raw.target)
torch.manual_seed(84)
net = nn.Sequential(nn.Linear(30, 12), Norm(12), nn.Tanh(), nn.Linear(12, 2))
optimizer = optim.SGD(net.parameters(), lr=0.05)
criterion = nn.CrossEntropyLoss()
for epoch in range(3):
    for start in range(0, len(inputs), 72):
        optimizer.zero_grad()
        criterion(net(inputs[start : start + 72]), targets[start : start + 72]).backward()
        optimizer.step()
print("Loss:", round(criterion(net(inputs), targets).item(), 4))
