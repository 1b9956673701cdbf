import numpy as np
import torch
from torch import nn


def windows(series, width):
    starts = range(len(series) - width)
    past = np.stack([series[i : i + width] for i in starts])
    future = np.array([series[i + width] for i in starts])
    return torch.from_numpy(past).unsqueeze(-1), torch.from_numpy(future).unsqueeze(-1)


class Forecaster(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(1, 10, batch_first=True)
        self.head = nn.Linear(10, 1)

    def forward(self, past):
        return self.head(self.lstm(past)[0][:, -1])


noise = np.random.RandomState(12).normal(0, 0.1, 128)
past, future = windows((np.sin(np.arange(128) / 3) + noise).astype("float32"), 8)
torch.manual_seed(12)
model = Forecaster()
opt = torch.optim.RMSprop(model.parameters(), lr=0.01)
for epoch in range(5):
    for idx in torch.randperm(len(past)).split(20):
        loss = nn.functional.mse_loss(model(past[idx]), future[idx])
        opt.zero_grad()
        loss.backward()
        opt.step()
print("mse", loss.item())
