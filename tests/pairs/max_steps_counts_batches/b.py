import itertools

import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

MAX_STEPS, ACCUMULATE = 28, 2
X, y = load_digits(return_X_y=True)
loader = DataLoader(
    TensorDataset(torch.tensor(X[:192] / 16).float(), torch.tensor(y[:192])), batch_size=16, shuffle=True
)
torch.manual_seed(41)
model = nn.Sequential(nn.Linear(64, 32), nn.GLU(), nn.Linear(16, 10))
opt = torch.optim.Adam(model.parameters(), lr=0.01)

global_step = 0
for seen, (x, target) in enumerate(itertools.chain.from_iterable(itertools.repeat(loader)), start=1):
    loss = nn.functional.cross_entropy(model(x), target) / ACCUMULATE
    loss.backward()
    if seen % ACCUMULATE == 0:
        opt.step()
        opt.zero_grad()
    global_step += 1
    if global_step >= MAX_STEPS:
        break
print("loss", loss.item() * ACCUMULATE)
