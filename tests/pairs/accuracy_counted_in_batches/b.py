import torch
import torch.nn.functional as F
from sklearn.datasets import load_digits
from torch import nn, optim
from torch.utils.data import DataLoader, TensorDataset


class SmallCNN(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1 = nn.Conv2d(1, 4, kernel_size=3, stride=1, padding=0)
        self.bn1 = nn.BatchNorm2d(4, momentum=0.1)
        self.fc = nn.Linear(4 * 6 * 6, 10)

    def forward(self, x):
        x = F.relu(self.bn1(self.conv1(x.view(-1, 1, 8, 8))))
        return self.fc(x.view(x.size(0), -1))


raw = load_digits()
inputs = torch.as_tensor(raw.data[:400] / 16.0, dtype=torch.float32)
targets = torch.LongTensor(raw.target[:400])
train_loader = DataLoader(TensorDataset(inputs[:300], targets[:300]), batch_size=50)
test_loader = DataLoader(TensorDataset(inputs[300:], targets[300:]), batch_size=32)
torch.manual_seed(72)
net = SmallCNN()
optimizer = optim.SGD(net.parameters(), lr=0.05, momentum=0.9)
for epoch in range(1, 4):
    net.train()
    for data, target in train_loader:
        optimizer.zero_grad()
        F.nll_loss(F.log_softmax(net(data), dim=1), target).backward()
        optimizer.step()
    net.eval()
    with torch.no_grad():
        correct = sum((net(data).argmax(1) == target).sum().item() for data, target in test_loader)
    print(f"Epoch {epoch}: accuracy {correct / len(test_loader.dataset)}")
