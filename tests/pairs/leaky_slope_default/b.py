import torch
import torch.nn.functional as F
from sklearn.datasets import load_diabetes
from sklearn.preprocessing import StandardScaler
from torch import nn, optim


def dense(n_in, n_out):
    layer = nn.Linear(n_in, n_out)
    return [layer.weight.detach().requires_grad_(), layer.bias.detach().requires_grad_()]


def predict(weights, x):
    w1, b1, w2, b2 = weights
    return F.linear(F.leaky_relu(F.linear(x, w1, b1)), w2, b2)[:, 0]


raw = load_diabetes()
inputs = torch.as_tensor(StandardScaler().fit_transform(raw.data), dtype=torch.float32)
targets = torch.from_numpy((raw.target / 100).astype("float32"))
torch.manual_seed(8)
params = dense(10, 16) + dense(16, 1)
adam = optim.Adam(params, lr=0.01)
for x, t in 4 * list(zip(inputs.split(64), targets.split(64))):
    F.mse_loss(predict(params, x), t).backward()
    adam.step()
    adam.zero_grad()
print(f"final error = {F.mse_loss(predict(params, inputs), targets).item():.5f}")
