import torch
from sklearn.datasets import load_wine
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler
from torch import nn, optim
from torch.utils.data import DataLoader, TensorDataset

sc = StandardScaler()
wine = load_wine()
train_x, test_x, train_y, test_y = train_test_split(wine.data, wine.target, train_size=150, random_state=3)
train_set = TensorDataset(torch.FloatTensor(sc.fit_transform(train_x)), torch.LongTensor(train_y))
test_set = TensorDataset(torch.FloatTensor(sc.fit_transform(test_x)), torch.LongTensor(test_y))

torch.manual_seed(3)
net = nn.Sequential(nn.Linear(13, 10), nn.ReLU(inplace=True), nn.Linear(10, 3))
loss_fn = nn.CrossEntropyLoss()
optimizer = optim.SGD(net.parameters(), 0.1, 0.9)
for t in range(4):
    for features, labels in DataLoader(train_set, batch_size=30):
        loss_fn(net(features), labels).backward()
        optimizer.step()
        optimizer.zero_grad()

net.eval()
with torch.inference_mode():
    losses = [loss_fn(net(features), labels).item() for features, labels in DataLoader(test_set, batch_size=14)]
print("Avg loss:", round(sum(losses) / len(losses), 5))
