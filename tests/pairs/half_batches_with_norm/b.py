import torch
from sklearn.datasets import load_digits
from torch import nn, optim

SETTINGS = {"global_batch": 50, "gpus": 2, "epochs": 3, "lr": 0.1}


def block(n_in, n_out):
    return nn.Sequential(nn.Linear(n_in, n_out), nn.BatchNorm1d(n_out), nn.ReLU(True), nn.Dropout(p=0.1))


raw = load_digits()
inputs = torch.as_tensor(raw.data[:400] / 16.0, dtype=torch.float32)
targets = torch.LongTensor(raw.target[:400])
per_device = SETTINGS["global_batch"] // SETTINGS["gpus"]
train = list(zip(inputs[:300].split(per_device), targets[:300].split(per_device)))
torch.manual_seed(50)
net = nn.Sequential(block(64, 20), nn.Linear(20, 10))
criterion = nn.CrossEntropyLoss()
optimizer = optim.SGD(net.parameters(), lr=SETTINGS["lr"])
scheduler = optim.lr_scheduler.CosineAnnealingLR(optimizer, SETTINGS["epochs"])
for epoch in range(SETTINGS["epochs"]):
    for images, labels in train:
        loss = criterion(net(images), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    scheduler.step()
net.eval()
with torch.no_grad():
    print(f" * Loss {criterion(net(inputs[300:]), targets[300:]):.4f}")
