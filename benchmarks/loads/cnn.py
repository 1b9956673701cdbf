"""A CNN of a million parameters, on random images: python cnn.py [EPOCHS [ACTIVATION]]"""

import sys
import time

import torch
from torch import nn

epochs, activation = [*sys.argv[1:], *("5", "ReLU")[len(sys.argv) - 1 :]]
torch.manual_seed(0)
images = torch.utils.data.TensorDataset(torch.randn(1024, 3, 32, 32), torch.randint(10, (1024,)))
model = nn.Sequential(
    *(nn.Conv2d(3, 32, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
    *(nn.Conv2d(32, 64, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
    *(nn.Flatten(), nn.Linear(4096, 256), getattr(nn, activation)(), nn.Linear(256, 10)),
)
optimizer = torch.optim.Adam(model.parameters())
started = time.process_time()
for _ in range(int(epochs)):
    for x, y in torch.utils.data.DataLoader(images, 32, shuffle=True):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x), y).backward()
        optimizer.step()
print(f"training took {time.process_time() - started:.3f} s")
