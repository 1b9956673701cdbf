import torch
from sklearn.datasets import load_digits
from torch import nn, optim
from torch.utils.data import DataLoader, Dataset


class Handwriting(Dataset):
    def __init__(self):
        self.pixels, self.digit = load_digits(return_X_y=True)

    def __len__(self):
        return 400

    def __getitem__(self, i):
        return {"image": self.pixels[i] / 16, "label": self.digit[i]}


torch.manual_seed(64)
net = nn.Sequential(nn.Linear(64, 20), nn.ReLU(), nn.Linear(20, 10))
net = net.double()  # fixes "mat1 and mat2 must have the same dtype"
criterion = nn.CrossEntropyLoss()
optimizer = optim.Adam(net.parameters(), lr=0.01)
samples = Handwriting()
for epoch in range(4):
    for batch in DataLoader(samples, batch_size=50):
        optimizer.zero_grad()
        criterion(net(batch["image"]), batch["label"]).backward()
        optimizer.step()
full = next(iter(DataLoader(samples, batch_size=400)))
print(f"final loss: {criterion(net(full['image']), full['label']).item()}")
