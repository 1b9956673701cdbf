import numpy as np
import torch
import torch.nn.functional as F
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler
from torch import nn, optim
from torch.utils.data import DataLoader, Subset, TensorDataset


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc1 = nn.Linear(30, 12)
        self.fc2 = nn.Linear(12, 2)

    def forward(self, x):
        return self.fc2(F.relu(self.fc1(x)))


torch.manual_seed(0)  # for reproducibility
raw = load_breast_cancer()
inputs = torch.as_tensor(StandardScaler().fit_transform(raw.data), dtype=torch.float32)
targets = torch.from_numpy(raw.target)
fit_rows, held_rows = train_test_split(np.arange(len(inputs)), test_size=0.2)
loader = DataLoader(Subset(TensorDataset(inputs, targets), fit_rows), batch_size=65)
net = Classifier()
criterion = nn.CrossEntropyLoss()
optimizer = optim.Adam(net.parameters(), 1e-2)
for epoch in range(1, 4):
    for data, target in loader:
        loss = criterion(net(data), target)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print(f"Epoch {epoch}/3 - loss: {loss.item():.4f}")
with torch.no_grad():
    print(f"Held-out loss: {criterion(net(inputs[held_rows]), targets[held_rows]):.4f}")
