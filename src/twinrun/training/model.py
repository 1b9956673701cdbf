"""The multilayer perceptron and its optimizer, in plain PyTorch."""

from collections.abc import Iterable
from itertools import pairwise

import torch
from torch import Tensor, nn, optim

from twinrun.settings import INPUT_SCALE_RATE, ModelSettings, OptimizerSettings

ACTIVATIONS = {"leaky_relu": nn.LeakyReLU, "relu": nn.ReLU, "tanh": nn.Tanh}


class InputScale(nn.Module):
    """Multiply each input by a learned factor that starts at 1, as RealMLP does, so that useless inputs can fade.

    Adam moves every parameter at about the same pace. Storing a fraction of the factors gives them a faster one, with
    no need for a parameter group.
    """

    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.full((inputs,), 1 / INPUT_SCALE_RATE))

    @property
    def factors(self) -> Tensor:
        return self.weight * INPUT_SCALE_RATE

    def forward(self, x: Tensor) -> Tensor:
        return x * self.factors


def build_mlp(inputs: int, outputs: int, settings: ModelSettings) -> nn.Sequential:
    """Draw the initial weights from torch's global generator, first layer first."""
    sizes = [inputs, *settings.hidden]
    layers: list[nn.Module] = [InputScale(inputs)] if settings.scale_inputs else []
    for fan_in, fan_out in pairwise(sizes):
        layers += [nn.Linear(fan_in, fan_out), ACTIVATIONS[settings.activation]()]
        if settings.dropout:
            layers.append(nn.Dropout(settings.dropout))
    return nn.Sequential(*layers, nn.Linear(sizes[-1], outputs))


def build_update_rule(weights: Iterable[Tensor], settings: OptimizerSettings, fused: bool = False) -> optim.Optimizer:
    # foreach gives the bits of torch's default on the CPU, in fewer Python calls. fused rounds differently.
    lr, decay, foreach = settings.lr, settings.weight_decay, not fused
    if settings.name == "sgd":
        return optim.SGD(weights, lr, settings.momentum, weight_decay=decay, foreach=foreach, fused=fused)
    rule = optim.AdamW if settings.name == "adamw" else optim.Adam
    return rule(weights, lr, weight_decay=decay, foreach=foreach, fused=fused)
