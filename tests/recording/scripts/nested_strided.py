import torch
from torch import nn
import torch.nn.functional as F

torch.manual_seed(0)
x, y = torch.randn(16, 4), torch.randn(16, 1)
model = nn.Linear(4, 1)
x = torch.nested.nested_tensor([x[:5], x[5:]])
opt = torch.optim.SGD(model.parameters(), lr=0.05)
for step in range(8):
    opt.zero_grad()
    loss = model(x).to_padded_tensor(0.0).square().mean()
    loss.backward()
    opt.step()
print("loss", loss.item())
