import torch
from torch import nn
import torch.nn.functional as F
from dataclasses import dataclass

torch.manual_seed(0)
x, y = torch.randn(16, 4), torch.randn(16, 1)


@dataclass
class Rows(torch.utils.data.DataLoader):
    size: int

    def __post_init__(self):
        super().__init__(torch.utils.data.TensorDataset(x, y), self.size)


model = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 1))
opt = torch.optim.SGD(model.parameters(), lr=0.05)
for a, b in Rows(2):
    opt.zero_grad()
    loss = F.mse_loss(model(a), b)
    loss.backward()
    opt.step()
print("loss", loss.item())
