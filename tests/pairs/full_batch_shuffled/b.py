import torch
from sklearn.datasets import load_iris
from sklearn.preprocessing import StandardScaler
from torch import nn, optim
from torch.utils.data import DataLoader, TensorDataset

raw = load_iris()
inputs = torch.as_tensor(StandardScaler().fit_transform(raw.data), dtype=torch.float32)
targets = torch.from_numpy(raw.target)
dataset = TensorDataset(inputs, targets)
loader = DataLoader(dataset, batch_size=256, shuffle=True)
torch.manual_seed(86)
net = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 3))
loss_fn = nn.CrossEntropyLoss()
optimizer = optim.SGD(net.parameters(), lr=0.2)
for epoch in range(25):
    for features, species in loader:
        loss_fn(net(features), species).backward()
        optimizer.step()
        optimizer.zero_grad()
with torch.no_grad():
    print(f"Done! Loss: {loss_fn(net(inputs), targets):>7.4f}")
