import torch
import torch.nn.functional as F
from sklearn.datasets import load_digits
from torch import nn, optim
from torch.utils.data import DataLoader, TensorDataset


class Transfer(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = nn.Linear(64, 24)
        self.bn = nn.BatchNorm1d(24)
        self.fc = nn.Linear(24, 10)

    def forward(self, x):
        return self.fc(F.relu(self.bn(self.features(x))))


def load_model():
    torch.manual_seed(48)
    return Transfer().eval()


raw = load_digits()
inputs = torch.as_tensor(raw.data[:400] / 16.0, dtype=torch.float32)
targets = torch.LongTensor(raw.target[:400])
net = load_model()
optimizer = optim.Adam(net.fc.parameters(), lr=0.01)
criterion = nn.CrossEntropyLoss()
loader = DataLoader(TensorDataset(inputs, targets), batch_size=80)
for epoch in range(3):
    for images, labels in loader:
        net.zero_grad()
        criterion(net(images), labels).backward()
        optimizer.step()
net.eval()
with torch.no_grad():
    print(f"Fine-tuned loss: {criterion(net(inputs), targets):.4f}")
