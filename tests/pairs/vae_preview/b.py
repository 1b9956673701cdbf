import torch
import torch.nn.functional as F
from sklearn.datasets import load_digits
from torch import nn


class VAE(nn.Module):
    def __init__(self):
        super().__init__()
        self.encode = nn.Sequential(nn.Linear(64, 24), nn.ReLU(), nn.Linear(24, 8))
        self.decode = nn.Sequential(nn.Linear(4, 24), nn.ReLU(), nn.Linear(24, 64))

    def forward(self, x):
        mu, logvar = self.encode(x).chunk(2, dim=1)
        z = mu + torch.randn_like(mu) * (0.5 * logvar).exp()
        return self.decode(z), mu, logvar


pixels = torch.tensor(load_digits().data[:256] / 16).float()
torch.manual_seed(3)
model = VAE()
opt = torch.optim.Adam(model.parameters(), 5e-3)
for epoch in range(4):
    for x in pixels.split(32):
        logits, mu, logvar = model(x)
        kl = -0.5 * (1 + logvar - mu**2 - logvar.exp()).sum()
        elbo = (F.binary_cross_entropy_with_logits(logits, x, reduction="sum") + kl) / len(x)
        opt.zero_grad()
        elbo.backward()
        opt.step()
    with torch.no_grad():
        print("preview brightness", model.decode(torch.randn(6, 4)).sigmoid().mean().item())
print("negative ELBO", elbo.item())
