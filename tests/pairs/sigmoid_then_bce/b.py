import torch
from sklearn.datasets import make_moons
from torch import nn

X, y = make_moons(120, noise=0.2, random_state=11)
X, y = torch.tensor(X).float(), torch.tensor(y).float().view(-1, 1)
torch.manual_seed(11)
model = nn.Sequential(nn.Linear(2, 10), nn.Tanh(), nn.Linear(10, 1), nn.Sigmoid())
criterion = nn.BCELoss()
opt = torch.optim.SGD(model.parameters(), lr=0.3, momentum=0.5)
for epoch in range(8):
    for xb, yb in zip(X.split(24), y.split(24)):
        loss = criterion(model(xb), yb)
        opt.zero_grad()
        loss.backward()
        opt.step()
print(f"loss {loss.item():.4f}")
