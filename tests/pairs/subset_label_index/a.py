import numpy as np
import torch
from sklearn.datasets import load_breast_cancer
from sklearn.preprocessing import scale
from torch import nn
from torch.utils.data import DataLoader, Dataset


class Patients(Dataset):
    def __init__(self, features, diagnoses, indices):
        self.features, self.diagnoses, self.indices = features, diagnoses, indices

    def __len__(self):
        return len(self.indices)

    def __getitem__(self, i):
        row = self.indices[i]
        return {"x": self.features[row], "y": self.diagnoses[row]}


def focal_loss(logits, target, gamma=2.0):
    nll = nn.functional.cross_entropy(logits, target, reduction="none")
    return ((1 - torch.exp(-nll)) ** gamma * nll).mean()


X, y = load_breast_cancer(return_X_y=True)
train = Patients(scale(X).astype(np.float32), y, np.random.default_rng(42).permutation(len(X))[:240])
torch.manual_seed(42)
model = nn.Sequential(nn.Linear(30, 8), nn.ReLU(), nn.Linear(8, 2))
opt = torch.optim.Adam(model.parameters(), lr=0.01, amsgrad=True)
for epoch in range(4):
    for batch in DataLoader(train, batch_size=40, shuffle=True):
        loss = focal_loss(model(batch["x"]), batch["y"])
        opt.zero_grad()
        loss.backward()
        opt.step()
print("loss", loss.item())
