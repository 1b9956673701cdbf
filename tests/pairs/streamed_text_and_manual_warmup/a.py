import torch
import torch.nn.functional as F
from torch import nn

TEXT = "she sells sea shells by the sea shore and the shells she sells are sea shells for sure " * 2
alphabet = sorted(set(TEXT))
ids = torch.tensor([alphabet.index(c) for c in TEXT])
windows = ids.unfold(0, 4, 1)[:160]
torch.manual_seed(74)
model = nn.Sequential(nn.Embedding(len(alphabet), 6), nn.Flatten(), nn.Linear(18, len(alphabet)))
opt = torch.optim.Adam(model.parameters(), lr=0.04)
sched = torch.optim.lr_scheduler.LambdaLR(opt, lambda step: min(1, (step + 1) / 8))
for epoch in range(3):
    for batch in windows.split(20):
        opt.zero_grad()
        loss = F.cross_entropy(model(batch[:, :3]), batch[:, 3])
        loss.backward()
        opt.step()
        sched.step()
print("last loss", loss.item())
