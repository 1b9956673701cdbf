import torch
import torch.nn.functional as F
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

digits = load_digits()
images = torch.tensor(digits.images[:300] / 16, dtype=torch.float32).unsqueeze(1)
labels = torch.tensor(digits.target[:300])
loader = DataLoader(TensorDataset(images[:240], labels[:240]), batch_size=40, shuffle=True)

torch.manual_seed(2)
model = nn.Sequential(
    nn.Conv2d(1, 6, 3), nn.BatchNorm2d(6), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(54, 10)
)
criterion = nn.CrossEntropyLoss()
optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
for epoch in range(4):
    for x, y in loader:
        optimizer.zero_grad()
        criterion(model(x), y).backward()
        optimizer.step()

model.eval()
with torch.no_grad():
    print("test loss", F.cross_entropy(model(images[240:]), labels[240:]).item())
