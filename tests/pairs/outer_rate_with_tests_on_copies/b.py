import copy

import torch
import torch.nn.functional as F

torch.manual_seed(0)
net = torch.nn.Linear(4, 3)
optimizer = torch.optim.Adam(net.parameters(), lr=0.02)


def query_loss(model):
    support, query = [(torch.randn(rows, 4), torch.randn(rows, 3)) for rows in (5, 7)]
    fast = list(model.parameters())
    for _ in range(2):
        gradients = torch.autograd.grad(F.mse_loss(F.linear(support[0], *fast), support[1]), fast)
        fast = [w - 0.3 * g for w, g in zip(fast, gradients)]
    return F.mse_loss(F.linear(query[0], *fast), query[1])


for step in range(6):
    optimizer.zero_grad()
    query_loss(net).backward()
    optimizer.step()
    if step % 3 == 0:
        print("test", [round(query_loss(copy.deepcopy(net)).item(), 3) for _ in range(2)])
