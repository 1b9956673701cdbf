import torch
import torch.nn.functional as F
from sklearn.datasets import load_iris
from sklearn.metrics import accuracy_score
from sklearn.preprocessing import StandardScaler
from torch import nn, optim
from torch.utils.data import DataLoader, TensorDataset


class IrisNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer1 = nn.Linear(4, 16)
        self.layer2 = nn.Linear(16, 3)

    def forward(self, x):
        x = torch.tanh(self.layer1(x))
        return F.softmax(self.layer2(x), dim=1)


raw = load_iris()
inputs = torch.as_tensor(StandardScaler().fit_transform(raw.data), dtype=torch.float32)
targets = torch.from_numpy(raw.target)
torch.manual_seed(4)
net = IrisNet()
criterion = nn.CrossEntropyLoss()
optimizer = optim.SGD(net.parameters(), lr=0.2)
folds = [list(range(start, 150, 5)) for start in range(5)]
for epoch in range(6):
    for features, labels in DataLoader(TensorDataset(inputs, targets), batch_sampler=folds):
        net.zero_grad()
        criterion(net(features), labels).backward()
        optimizer.step()
with torch.no_grad():
    print(f"Accuracy: {accuracy_score(targets, net(inputs).argmax(dim=1)):.1%}")
