import torch
from sklearn.datasets import load_iris
from sklearn.preprocessing import StandardScaler
from torch import nn, optim


class MLP(nn.Module):
    def __init__(self, sizes):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(m, n) for m, n in zip(sizes, sizes[1:]))

    def forward(self, x):
        for layer in self.layers[:-1]:
            x = torch.relu(layer(x))
        return self.layers[-1](x)


def fit(net, x, t, iterations):
    weights = net.parameters()
    device = next(weights).device
    optimizer = optim.Adam(weights, lr=0.02)
    criterion = nn.CrossEntropyLoss()
    for _ in range(iterations):
        pick = torch.randint(0, len(x), size=(16,))
        loss = criterion(net(x[pick].to(device)), t[pick].to(device))
        net.zero_grad()
        loss.backward()
        optimizer.step()
    return criterion(net(x), t).item()


raw = load_iris()
inputs = torch.as_tensor(StandardScaler().fit_transform(raw.data), dtype=torch.float32)
targets = torch.from_numpy(raw.target)
torch.manual_seed(19)
print(f"Training loss: {fit(MLP([4, 10, 3]), inputs, targets, 30):.4f}")
