import torch
import torch.nn.functional as F
from sklearn.datasets import load_breast_cancer
from sklearn.preprocessing import StandardScaler
from torch import nn, optim
from torch.utils.data import DataLoader, TensorDataset


class Diagnosis(nn.Module):
    def __init__(self):
        super().__init__()
        self.dense_1 = nn.Linear(30, 10)
        self.dense_2 = nn.Linear(10, 2)

    def forward(self, x):
        return F.log_softmax(self.dense_2(torch.tanh(self.dense_1(x))), dim=-1)


raw = load_breast_cancer()
inputs = torch.as_tensor(StandardScaler().fit_transform(raw.data), dtype=torch.float32)
targets = torch.from_numpy(raw.target)
torch.manual_seed(13)
net = Diagnosis()
criterion = nn.NLLLoss(weight=len(targets) / (2 * targets.bincount()))
optimizer = optim.RMSprop(net.parameters(), lr=2e-3, alpha=0.9)
loader = DataLoader(TensorDataset(inputs, targets), batch_size=72)
for epoch in range(3):
    for features, labels in loader:
        optimizer.zero_grad()
        criterion(net(features), labels).backward()
        optimizer.step()
with torch.no_grad():
    hits = sum(net(features).argmax(-1).eq(labels).sum().item() for features, labels in loader)
print(f"accuracy: {hits}/{len(targets)}")
