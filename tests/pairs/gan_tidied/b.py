import io

import matplotlib.pyplot as plt
import torch
from torch import nn
from torch.nn.functional import softplus

torch.manual_seed(53)
G = nn.Sequential(nn.Linear(3, 12), nn.ReLU(), nn.Linear(12, 2))
D = nn.Sequential(nn.Linear(2, 12), nn.LeakyReLU(0.2), nn.Linear(12, 1))
opt_g = torch.optim.Adam(G.parameters(), lr=0.005, betas=(0.5, 0.999))
opt_d = torch.optim.Adam(D.parameters(), lr=0.005, betas=(0.5, 0.999))
samples = torch.randn(480, 2) * 0.5 + torch.tensor([2.0, -1.0])


def descend(opt, loss):
    loss.backward()
    opt.step()
    opt.zero_grad()
    return loss.item()


def critic_turn(real):
    D.requires_grad_(True)
    with torch.no_grad():
        fake = G(torch.randn(len(real), 3))
    return descend(opt_d, softplus(-D(real)).mean() + softplus(D(fake)).mean())


def generator_turn(count):
    D.requires_grad_(False)
    return descend(opt_g, softplus(-D(G(torch.randn(count, 3)))).mean())


history = [(critic_turn(real), generator_turn(len(real))) for real in samples.view(20, 24, 2)]
print("losses", *history[-1])
plt.plot(history)
plt.savefig(io.BytesIO(), format="svg")
