import torch
from torch import nn
from torch.nn.functional import softplus

torch.manual_seed(53)
G = nn.Sequential(nn.Linear(3, 12), nn.ReLU(), nn.Linear(12, 2))
D = nn.Sequential(nn.Linear(2, 12), nn.LeakyReLU(0.2), nn.Linear(12, 1))
opt_g = torch.optim.Adam(G.parameters(), lr=0.005, betas=(0.5, 0.999))
opt_d = torch.optim.Adam(D.parameters(), lr=0.005, betas=(0.5, 0.999))
samples = torch.randn(480, 2) * 0.5 + torch.tensor([2.0, -1.0])

for real in samples.split(24):
    fake = G(torch.randn(24, 3)).detach()
    d_loss = softplus(-D(real)).mean() + softplus(D(fake)).mean()
    opt_d.zero_grad()
    d_loss.backward()
    opt_d.step()

    g_loss = softplus(-D(G(torch.randn(24, 3)))).mean()
    opt_g.zero_grad()
    g_loss.backward()
    opt_g.step()
print("losses", d_loss.item(), g_loss.item())
