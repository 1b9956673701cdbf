import random

import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class Cutout(TensorDataset):
    def __getitem__(self, index):
        image, label = super().__getitem__(index)
        image = image.clone()
        top, left = random.randrange(6), random.randrange(6)
        image[:, top : top + 3, left : left + 3] = 0
        return image, label


random.seed(50)
torch.manual_seed(50)
digits = load_digits()
data = Cutout(torch.tensor(digits.images[:150, None] / 16).float(), torch.tensor(digits.target[:150]))
model = nn.Sequential(nn.Conv2d(1, 6, 3), nn.GroupNorm(2, 6), nn.ReLU(), nn.Flatten(), nn.Linear(216, 10))
opt = torch.optim.Adadelta(model.parameters())
for epoch in range(4):
    for images, labels in DataLoader(data, batch_size=30, shuffle=True):
        opt.zero_grad()
        loss = nn.functional.cross_entropy(model(images), labels)
        loss.backward()
        opt.step()
    print(epoch, loss.item())
