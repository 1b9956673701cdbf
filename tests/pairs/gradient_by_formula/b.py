import torch
from sklearn.datasets import load_diabetes
from sklearn.preprocessing import StandardScaler
from torch import nn, optim

raw = load_diabetes()
inputs = torch.as_tensor(StandardScaler().fit_transform(raw.data), dtype=torch.float32)
targets = torch.from_numpy((raw.target / 100).astype("float32"))
torch.manual_seed(82)
net = nn.Linear(10, 1)
sgd = optim.SGD(net.parameters(), lr=0.03)
for sweep in range(4):
    for x, t in zip(inputs.split(70), targets.split(70)):
        with torch.no_grad():
            residual = net(x)[:, 0] - t
            net.weight.grad = 2 * (residual[:, None] * x).mean(0, keepdim=True)
            net.bias.grad = 2 * residual.mean(0, keepdim=True)
        sgd.step()
with torch.no_grad():
    print(f"Mean squared error: {(net(inputs)[:, 0] - targets).square().mean():.4f}")
