import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, Dataset


def to_tensor(image):
    return (torch.from_numpy(image).float()[None] / 16 - 0.3) / 0.38


class Digits(Dataset):
    def __init__(self, transform):
        bunch = load_digits()
        self.images, self.labels = bunch.images[:200] / 16, bunch.target[:200]
        self.transform = transform

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, index):
        return self.transform(self.images[index]), int(self.labels[index])


torch.manual_seed(10)
model = nn.Sequential(
    nn.Conv2d(1, 4, 3, padding=1),
    nn.ReLU(),
    nn.Conv2d(4, 8, 3, stride=2),
    nn.ReLU(),
    nn.Flatten(),
    nn.Linear(72, 10),
)
opt = torch.optim.Adam(model.parameters(), lr=0.01)
loader = DataLoader(Digits(to_tensor), batch_size=25, shuffle=True)
for epoch in range(3):
    correct = 0
    for images, labels in loader:
        logits = model(images)
        model.zero_grad()
        nn.functional.cross_entropy(logits, labels).backward()
        opt.step()
        correct += (logits.argmax(1) == labels).sum().item()
    print("train accuracy", correct / len(loader.dataset))
