import torch
from torch import nn

torch.manual_seed(54)
model = nn.Sequential(nn.Linear(1, 10), nn.Tanh(), nn.Linear(10, 1))
grid = torch.linspace(0, 2, 25).view(-1, 1)
opt = torch.optim.LBFGS(model.parameters(), lr=0.5, max_iter=3, history_size=5)


def closure():
    """Residual of u' = -u with u(0) = 1."""
    opt.zero_grad()
    t = grid.clone().requires_grad_()
    u = model(t)
    (du,) = torch.autograd.grad(u.sum(), t, create_graph=True)
    loss = (du + u).square().mean() + (u[0, 0] - 1).square()
    loss.backward(inputs=list(model.parameters()))
    return loss


for step in range(8):
    residual = opt.step(closure)
print("residual", residual.item())
