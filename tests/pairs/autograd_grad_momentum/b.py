import torch
import torch.nn.functional as F
from sklearn.datasets import load_wine
from sklearn.preprocessing import scale
from torch import nn

X, y = load_wine(return_X_y=True)
X, y = torch.tensor(scale(X)).float(), torch.tensor(y)
torch.manual_seed(15)
model = [p.detach().clone().requires_grad_() for shape in [(13, 8), (8, 3)] for p in nn.Linear(*shape).parameters()]
velocity = [torch.zeros_like(p) for p in model]


def objective(params, inputs, targets):
    w1, b1, w2, b2 = params
    logits = F.linear(F.linear(inputs, w1, b1).tanh(), w2, b2)
    return F.nll_loss(logits.log_softmax(1), targets)


for step in range(35):
    rows = torch.randint(0, 178, (24,))
    loss = objective(model, X.index_select(0, rows), y.index_select(0, rows))
    grads = torch.autograd.grad(loss, model)
    with torch.no_grad():
        for p, v, g in zip(model, velocity, grads):
            v.mul_(0.8).add_(g)
            p.add_(v, alpha=-0.05)
print("loss", loss.item())
