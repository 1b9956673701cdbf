import numpy as np
import torch
import torch.nn as nn
import torch.nn.functional as F
from torch.utils.data import DataLoader, Dataset

WINDOW = 12


class Windows(Dataset):
    """A random window of a random recording, fixed by the epoch and the index."""

    def __init__(self, recordings, per_epoch):
        self.recordings, self.per_epoch, self.epoch = recordings, per_epoch, 0

    def __len__(self):
        return self.per_epoch

    def __getitem__(self, index):
        rng = np.random.default_rng([self.epoch, index])
        signal = self.recordings[rng.integers(len(self.recordings))]
        start = rng.integers(len(signal) - WINDOW - 1)
        return torch.from_numpy(signal[start : start + WINDOW]), torch.from_numpy(
            signal[start + WINDOW : start + WINDOW + 1]
        )


source = np.random.default_rng(9)
time = np.arange(300)
recordings = [
    (np.sin(time * source.uniform(0.1, 0.7)) + 0.1 * source.normal(size=300)).astype(np.float32) for _ in range(20)
]
dataset = Windows(recordings, per_epoch=128)
loader = DataLoader(dataset, batch_size=16, num_workers=2)

torch.manual_seed(9)
model = nn.Sequential(nn.Linear(WINDOW, 48), nn.ReLU(), nn.Linear(48, 1))
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
for epoch in range(5):
    dataset.epoch = epoch
    total = 0.0
    for past, future in loader:
        loss = F.mse_loss(model(past), future)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        total += loss.item()
    print(f"epoch {epoch} loss {total / len(loader):.4f}")
