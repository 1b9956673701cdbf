import torch
from sklearn.datasets import load_wine
from sklearn.preprocessing import StandardScaler
from torch import nn, optim


def categorical_crossentropy(scores, one_hot):
    odds = scores.exp()
    probabilities = odds / odds.sum(dim=1, keepdim=True)
    return -(one_hot * probabilities.log()).sum() / len(scores)


raw = load_wine()
inputs = torch.as_tensor(StandardScaler().fit_transform(raw.data), dtype=torch.float32)
targets = torch.from_numpy(raw.target)
encoded = torch.eye(3)[targets]
torch.manual_seed(80)
net = nn.Sequential(nn.Linear(13, 10), nn.Tanh(), nn.Linear(10, 3))
optimizer = optim.SGD(net.parameters(), lr=0.05, momentum=0.5)
for x, t in list(zip(inputs.split(30), encoded.split(30))) * 4:
    categorical_crossentropy(net(x), t).backward()
    optimizer.step()
    optimizer.zero_grad()
print("cost: %.4f" % categorical_crossentropy(net(inputs), encoded).item())
