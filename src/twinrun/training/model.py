"""The multilayer perceptron and its optimizer, in plain PyTorch."""

from collections.abc import Iterable
from itertools import pairwise

from torch import Tensor, nn, optim

from twinrun.settings import ModelSettings, OptimizerSettings

ACTIVATIONS = {"leaky_relu": nn.LeakyReLU, "relu": nn.ReLU, "tanh": nn.Tanh}


def build_mlp(inputs: int, outputs: int, settings: ModelSettings) -> nn.Sequential:
    """Draw the initial weights from torch's global generator, first layer first."""
    sizes = [inputs, *settings.hidden]
    layers: list[nn.Module] = []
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
