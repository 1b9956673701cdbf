import torch
from sklearn.datasets import make_blobs
from torch import nn


def fit_one_epoch(model, batches, criterion, opt=None):
    opt = opt or torch.optim.Adam(model.parameters(), lr=0.01)
    for points, cluster in batches:
        opt.zero_grad()
        loss = criterion(model(points), cluster)
        loss.backward()
        opt.step()
    return loss.item()


X, y = make_blobs(180, n_features=5, centers=4, cluster_std=4, random_state=19)
batches = list(zip(torch.tensor(X / 5).float().split(30), torch.tensor(y).split(30)))
torch.manual_seed(19)
model = nn.Sequential(nn.Linear(5, 14), nn.PReLU(), nn.Linear(14, 4))
criterion = nn.CrossEntropyLoss()
opt = torch.optim.Adam(model.parameters(), lr=0.01)
for epoch in range(5):
    print(fit_one_epoch(model, batches, criterion, opt))
