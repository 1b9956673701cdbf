import torch
import torch.nn.functional as F

g = torch.Generator().manual_seed(29)
users = torch.randint(15, (120,), generator=g)
items = torch.randint(11, (120,), generator=g)
stars = torch.randint(1, 6, (120,), generator=g).float() - 3
torch.manual_seed(0)
P = torch.randn(15, 4, requires_grad=True)
Q = torch.randn(11, 4, requires_grad=True)
opt = torch.optim.Adagrad([{"params": [Q]}, {"params": [P]}], lr=0.2)
for step in range(30):
    rows = slice(step % 5 * 24, (step % 5 + 1) * 24)
    guess = torch.sum(F.embedding(items[rows], Q) * F.embedding(users[rows], P), dim=-1)
    loss = F.mse_loss(guess, stars[rows])
    loss.backward()
    opt.step()
    P.grad = Q.grad = None
print("mse", loss.item())
