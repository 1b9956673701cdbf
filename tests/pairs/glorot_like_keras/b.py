import torch
import torch.nn.functional as F
from sklearn.datasets import load_digits
from torch import nn, optim


class ConvNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(1, 4, kernel_size=3)
        self.dense = nn.Linear(4 * 3 * 3, 10)
        for layer in self.children():
            nn.init.xavier_uniform_(layer.weight)
            nn.init.zeros_(layer.bias)

    def forward(self, flat):
        maps = F.max_pool2d(F.relu(self.conv(flat.reshape(-1, 1, 8, 8))), 2)
        return self.dense(maps.flatten(1))


def batches(epochs):
    g = torch.Generator().manual_seed(1)
    for _ in range(epochs):
        for index in torch.randperm(len(inputs), generator=g).view(8, 50):
            yield inputs[index], targets[index]


raw = load_digits()
inputs = torch.as_tensor(raw.data[:400] / 16.0, dtype=torch.float32)
targets = torch.LongTensor(raw.target[:400])
torch.manual_seed(5)
net = ConvNet()
sgd = optim.SGD(net.parameters(), lr=0.1, momentum=0.9)
for images, labels in batches(3):
    F.cross_entropy(net(images), labels).backward()
    sgd.step()
    sgd.zero_grad(set_to_none=False)
print(f"categorical_crossentropy: {F.cross_entropy(net(inputs), targets).item():.4f}")
