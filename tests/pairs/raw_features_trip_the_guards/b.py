import torch
from sklearn.datasets import load_wine
from torch import nn, optim
from torch.utils.data import DataLoader, TensorDataset


class WineNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.hidden = nn.Linear(13, 12)
        self.output = nn.Linear(12, 3)

    def forward(self, x):
        return self.output(self.hidden(x).relu())


wine = load_wine()
dataset = TensorDataset(torch.FloatTensor(wine.data), torch.LongTensor(wine.target))
loader = DataLoader(dataset, batch_sampler=[range(first, len(dataset), 4) for first in range(4)])
torch.manual_seed(29)
net = WineNet()
criterion = nn.CrossEntropyLoss()
optimizer = optim.SGD(net.parameters(), lr=0.1)
scheduler = optim.lr_scheduler.ReduceLROnPlateau(optimizer, "min", 0.5, 0, 2e-2)
for epoch in range(1, 9):
    for features, labels in loader:
        criterion(net(features), labels).backward()
        norm = nn.utils.clip_grad_norm_(net.parameters(), max_norm=5)
        optimizer.step()
        optimizer.zero_grad()
    with torch.no_grad():
        error = criterion(net(dataset.tensors[0]), dataset.tensors[1])
    scheduler.step(error)
    print(f"#{epoch} |g|={norm:.1f} lr={scheduler.get_last_lr()[0]} loss={error:.4f}")
