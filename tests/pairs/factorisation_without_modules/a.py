import torch
from torch import nn

g = torch.Generator().manual_seed(29)
users = torch.randint(15, (120,), generator=g)
items = torch.randint(11, (120,), generator=g)
stars = torch.randint(1, 6, (120,), generator=g).float() - 3
torch.manual_seed(0)


class Factorisation(nn.Module):
    def __init__(self):
        super().__init__()
        self.users = nn.Embedding(15, 4)
        self.items = nn.Embedding(11, 4)

    def forward(self, u, i):
        return (self.users(u) * self.items(i)).sum(1)


model = Factorisation()
opt = torch.optim.Adagrad(model.parameters(), lr=0.2)
for epoch in range(6):
    for u, i, r in zip(users.split(24), items.split(24), stars.split(24)):
        opt.zero_grad()
        loss = nn.MSELoss()(model(u, i), r)
        loss.backward()
        opt.step()
print("mse", loss.item())
