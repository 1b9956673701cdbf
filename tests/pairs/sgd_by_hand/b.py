import torch
import torch.nn.functional as F
from sklearn.datasets import load_iris

iris = load_iris()
inputs = torch.as_tensor(iris.data, dtype=torch.float32)
species = torch.as_tensor(iris.target)

torch.manual_seed(33)
theta = [
    p.detach().clone().requires_grad_() for shape in [(4, 8), (8, 3)] for p in torch.nn.Linear(*shape).parameters()
]


def cost(x, t):
    w1, b1, w2, b2 = theta
    return F.cross_entropy(F.linear(F.linear(x, w1, b1).tanh(), w2, b2), t)


for n in range(30):
    grads = torch.autograd.grad(cost(inputs[n % 5 :: 5], species[n % 5 :: 5]), theta)
    for p, g in zip(theta, grads):
        p.data.add_(g, alpha=-0.1)

print(f"loss {cost(inputs, species).item():.8f}")
