import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(10)
series = torch.randn(192, 5, 3)
truth = (series[:, :, 0].sum(1) > series[:, -1, 1]).float()


class Unrolled(nn.Module):
    def __init__(self, size=8):
        super().__init__()
        shapes = [(3 * size, 3), (3 * size, size), (3 * size,), (3 * size,)]
        self.wx, self.wh, self.bx, self.bh = (
            nn.Parameter(torch.empty(s).uniform_(-(size**-0.5), size**-0.5)) for s in shapes
        )
        self.out = nn.Linear(size, 1)

    def forward(self, steps):
        h = steps.new_zeros(len(steps), 8)
        for now in steps.unbind(1):
            xr, xz, xn = (now @ self.wx.T + self.bx).chunk(3, dim=1)
            hr, hz, hn = (h @ self.wh.T + self.bh).chunk(3, dim=1)
            candidate = torch.tanh(xn + torch.sigmoid(xr + hr) * hn)
            h = torch.lerp(candidate, h, torch.sigmoid(xz + hz))
        return self.out(h).view(-1)


def log_loss(score, wanted):
    return (F.softplus(score) - wanted * score).mean()


net = Unrolled()
opt = torch.optim.Adam(net.parameters(), lr=0.02)
for _ in range(6):
    for index in torch.arange(128).view(4, 2, 16):
        for half in index:
            (log_loss(net(series[half]), truth[half]) / 2).backward()
        opt.step()
        opt.zero_grad()

with torch.no_grad():
    print(f"test loss {log_loss(net(series[128:]), truth[128:]):.4f}")
