import torch
import torch.nn.functional as F
from sklearn.datasets import load_digits
from torch import nn, optim


def logits(weights, flat):
    kernel, shift, matrix, offset = weights
    patches = F.unfold(flat.view(-1, 1, 8, 8), 3)
    maps = torch.einsum("ck,nkp->ncp", kernel.flatten(1), patches) + shift[:, None]
    return maps.tanh().flatten(1) @ matrix.T + offset


raw = load_digits()
inputs = torch.as_tensor(raw.data[:400] / 16.0, dtype=torch.float32)
targets = torch.LongTensor(raw.target[:400])
torch.manual_seed(88)
params = [*nn.Conv2d(1, 3, 3).parameters(), *nn.Linear(108, 10).parameters()]
sgd = optim.SGD(params, lr=0.1)
for n in range(24):
    rows = slice(50 * (n % 8), 50 * (n % 8 + 1))
    F.cross_entropy(logits(params, inputs[rows]), targets[rows]).backward()
    sgd.step()
    sgd.zero_grad()
print("after 24 steps: %.4f" % F.cross_entropy(logits(params, inputs), targets).item())
