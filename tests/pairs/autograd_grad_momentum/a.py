import torch
import torch.nn.functional as F
from sklearn.datasets import load_wine
from sklearn.preprocessing import scale
from torch import nn

X, y = load_wine(return_X_y=True)
X, y = torch.tensor(scale(X)).float(), torch.tensor(y)
torch.manual_seed(15)
model = nn.Sequential(nn.Linear(13, 8), nn.Tanh(), nn.Linear(8, 3))
opt = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.8)
for step in range(35):
    rows = torch.randint(len(X), (24,))
    opt.zero_grad()
    loss = F.cross_entropy(model(X[rows]), y[rows])
    loss.backward()
    opt.step()
print("loss", loss.item())
