import torch
from sklearn.datasets import load_wine
from sklearn.preprocessing import StandardScaler
from torch import nn, optim
from torch.utils.data import DataLoader, TensorDataset


def most_salient(net, sample):
    sample = sample.clone().requires_grad_()
    net(sample).max().backward()
    return raw.feature_names[sample.grad.abs().argmax()]


raw = load_wine()
inputs = torch.as_tensor(StandardScaler().fit_transform(raw.data), dtype=torch.float32)
targets = torch.from_numpy(raw.target)
torch.manual_seed(12)
net = nn.Sequential(nn.Linear(13, 8), nn.Tanh(), nn.Linear(8, 3))
objective = nn.CrossEntropyLoss()
optimizer = optim.SGD(net.parameters(), lr=0.1)
loader = DataLoader(TensorDataset(inputs, targets), batch_sampler=[range(k, 178, 6) for k in range(6)])
for epoch in range(4):
    for features, labels in loader:
        objective(net(features), labels).backward()
        optimizer.step()
        optimizer.zero_grad()
    print(f"epoch {epoch}: looks most at {most_salient(net, inputs[:1])}")
print(f"done, loss {objective(net(inputs), targets).item():.4f}")
