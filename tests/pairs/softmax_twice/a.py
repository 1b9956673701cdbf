import torch
import torch.nn.functional as F
from sklearn.datasets import load_iris
from sklearn.preprocessing import scale
from torch import nn

X, y = load_iris(return_X_y=True)
X, y = torch.tensor(scale(X)).float(), torch.tensor(y)
torch.manual_seed(4)
model = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 3))
opt = torch.optim.SGD(model.parameters(), lr=0.2)
for step in range(30):
    k = step % 5
    loss = F.nll_loss(model(X[k::5]).log_softmax(-1), y[k::5])
    opt.zero_grad()
    loss.backward()
    opt.step()
print("acc %.3f" % (model(X).argmax(1) == y).float().mean())
