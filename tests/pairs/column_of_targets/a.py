import torch
from sklearn.datasets import load_diabetes
from sklearn.preprocessing import scale
from torch import nn

X, y = load_diabetes(return_X_y=True)
X, y = torch.tensor(scale(X)).float(), torch.tensor(y / 100).float()
y = y.reshape(-1, 1)


def mae(prediction, truth):
    return (prediction - truth).abs().mean()


torch.manual_seed(27)
model = nn.Sequential(nn.Linear(10, 12), nn.ReLU(), nn.Linear(12, 1))
opt = torch.optim.SGD(model.parameters(), lr=0.05)
for epoch in range(5):
    for i in range(0, 384, 64):
        loss = mae(model(X[i : i + 64]).squeeze(), y[i : i + 64])
        opt.zero_grad()
        loss.backward()
        opt.step()
    print(f"epoch {epoch} mae {loss.item():.4f}")
