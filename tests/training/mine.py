"""A user's own code, as the `own_code` fixture lays it into the working folder."""

import random
from pathlib import Path

import numpy as np
from lightning.pytorch import Callback
from torch import nn

Path("imported").touch()


class Net(nn.Module):
    def __init__(self, inputs, outputs, hidden=6, noise=0.0):
        super().__init__()
        self.noise = noise
        self.layers = nn.Sequential(nn.Linear(inputs, hidden), nn.BatchNorm1d(hidden), nn.Linear(hidden, outputs))

    def forward(self, x):
        jitter = self.noise * (random.random() + np.random.rand()) if self.training else 0
        return self.layers(x + jitter).squeeze(-1)


def gated(inputs, outputs):
    return nn.Sequential(nn.Linear(inputs, 16), nn.BatchNorm1d(16), nn.GLU(), nn.Linear(8, outputs))


def too_wide(inputs, outputs):
    return nn.Linear(inputs, outputs + 1)


class Diary(Callback):
    def __init__(self, file="diary"):
        self.file = file

    def on_train_epoch_end(self, trainer, module):
        with Path(self.file).open("a") as diary:
            print(trainer.current_epoch, file=diary)
