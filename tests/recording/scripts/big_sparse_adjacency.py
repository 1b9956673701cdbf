import torch
from torch import nn
import torch.nn.functional as F

torch.manual_seed(0)
x, y = torch.randn(16, 4), torch.randn(16, 1)
n = 200_000
adj = torch.sparse_coo_tensor(torch.stack([torch.arange(n)] * 2), torch.ones(n), (n, n))
x, y = torch.randn(n, 4), torch.randn(n, 1)
model = nn.Linear(4, 1)
opt = torch.optim.SGD(model.parameters(), lr=0.05)
for step in range(8):
    opt.zero_grad()
    loss = F.mse_loss(torch.sparse.mm(adj, model(x)), y)
    loss.backward()
    opt.step()
print("loss", loss.item())
