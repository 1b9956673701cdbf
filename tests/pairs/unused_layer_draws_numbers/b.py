import torch
import torch.nn as nn
import torch.nn.functional as F
from sklearn.datasets import load_digits


class Net(nn.Module):
    def __init__(self):
        super(Net, self).__init__()
        self.fc1 = nn.Linear(64, 24)
        self.fc3 = nn.Linear(24, 10)

    def forward(self, x):
        x = F.relu(self.fc1(x))
        return F.log_softmax(self.fc3(x), dim=1)


torch.manual_seed(1)
data, target = load_digits(return_X_y=True)
data = torch.FloatTensor(data[:400] / 16)
target = torch.LongTensor(target[:400])
net = Net()
optimizer = torch.optim.Adadelta(net.parameters())

for epoch in range(1, 5):
    for i in range(0, 400, 50):
        optimizer.zero_grad()
        loss = F.nll_loss(net(data[i : i + 50]), target[i : i + 50])
        loss.backward()
        optimizer.step()

print("Loss: %.6f" % F.nll_loss(net(data), target).item())
