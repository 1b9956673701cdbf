"""The post's experiment as a plain PyTorch loop: the reference for tests, and the baseline for benchmarks."""

import numpy as np
import torch
from sklearn.datasets import load_iris
from sklearn.model_selection import train_test_split
from torch import nn
from torch.utils.data import DataLoader


def plain_loop(seed=12345, epochs=100, batch_size=5, loader=True, shuffle=True, passes=1, clip=None, on_update=None):
    """Return the validation MSE after each epoch, and the final weights."""
    torch.manual_seed(seed)
    np.random.seed(seed)
    features, species = load_iris(return_X_y=True)
    parts = train_test_split(features, species[:, None], train_size=0.8)
    x, x_val, y, y_val = (torch.tensor(part, dtype=torch.float32) for part in parts)
    net = nn.Sequential(
        *(nn.Linear(4, 10), nn.LeakyReLU()),
        *(nn.Linear(10, 20), nn.LeakyReLU()),
        *(nn.Linear(20, 8), nn.LeakyReLU()),
        nn.Linear(8, 1),
    )
    adam = torch.optim.Adam(net.parameters(), lr=1e-4)
    if loader:
        batches = DataLoader(list(zip(x, y, strict=True)), batch_size, shuffle)
    else:
        batches = list(zip(x.split(batch_size), y.split(batch_size), strict=True))

    history = []
    for _ in range(epochs):
        for _ in range(passes):
            for inputs, targets in batches:
                loss = nn.functional.mse_loss(net(inputs), targets)
                adam.zero_grad()
                loss.backward()
                if clip:
                    nn.utils.clip_grad_norm_(net.parameters(), clip)
                adam.step()
                if on_update:
                    on_update(loss)
        history.append(nn.functional.mse_loss(net(x_val), y_val).item())
    return history, list(net.parameters())
