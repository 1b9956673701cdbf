import torch
import torch.nn.functional as F
from sklearn.datasets import load_iris
from sklearn.preprocessing import StandardScaler
from torch import nn, optim

raw = load_iris()
inputs = torch.as_tensor(StandardScaler().fit_transform(raw.data), dtype=torch.float32)
targets = torch.from_numpy(raw.target)
torch.manual_seed(62)
skeleton = nn.Sequential(nn.Linear(4, 8), nn.Sigmoid(), nn.Linear(8, 3))
params = {name: p.detach().clone().requires_grad_() for name, p in skeleton.named_parameters()}


def objective(weights, x, t):
    return F.cross_entropy(torch.func.functional_call(skeleton, weights, (x,)), t)


adam = optim.Adam(params.values(), lr=0.03)
for rows in torch.arange(150).view(30, 5).T.repeat(5, 1):
    value = objective(params, inputs[rows], targets[rows])
    for p, g in zip(params.values(), torch.autograd.grad(value, list(params.values()))):
        p.grad = g
    adam.step()
print(f"objective = {objective(params, inputs, targets).item()!r}")
