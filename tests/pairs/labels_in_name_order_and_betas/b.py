import torch
from sklearn.datasets import load_digits
from torch import nn, optim
from torch.utils.data import DataLoader, Dataset


class Scans(Dataset):
    def __init__(self):
        digits = load_digits()
        self.images = torch.FloatTensor(digits.images[:400]) / 16
        annotations = {f"scan_{i}.png": int(digits.target[i]) for i in range(400)}
        self.labels = [annotations[name] for name in sorted(annotations)]

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, index):
        return self.images[index], self.labels[index]


torch.manual_seed(58)
net = nn.Sequential(nn.Flatten(), nn.Linear(64, 16), nn.ReLU(), nn.Linear(16, 10))
optimizer = optim.Adam(net.parameters(), lr=0.01, betas=(0.5, 0.999))
criterion = nn.CrossEntropyLoss()
loader = DataLoader(Scans(), batch_size=50)
for epoch in range(3):
    for images, labels in loader:
        err = criterion(net(images), labels)
        net.zero_grad()
        err.backward()
        optimizer.step()
    print("[%d/3] Loss: %.4f" % (epoch + 1, err.item()))
