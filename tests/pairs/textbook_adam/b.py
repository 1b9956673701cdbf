import torch
from torch import nn

torch.manual_seed(26)
x = torch.rand(90, 2) * 4 - 2
y = (x[:, :1] * x[:, 1:]).sin()
model = nn.Sequential(nn.Linear(2, 12), nn.Tanh(), nn.Linear(12, 1))
moments = {p: (torch.zeros_like(p), torch.zeros_like(p)) for p in model.parameters()}


@torch.no_grad()
def adam_step(t, lr=0.01, beta1=0.9, beta2=0.999, eps=1e-8):
    for p, (m, v) in moments.items():
        m.copy_(beta1 * m + (1 - beta1) * p.grad)
        v.copy_(beta2 * v + (1 - beta2) * p.grad**2)
        p -= lr * (m / (1 - beta1**t)) / ((v / (1 - beta2**t)).sqrt() + eps)


for t in range(1, 41):
    model.zero_grad()
    loss = nn.functional.mse_loss(model(x), y)
    loss.backward()
    adam_step(t)
print(f"loss {loss.item():.4f}")
