"""One tile of rows through the network and back, with the optimizer fused into the backward pass."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from twinrun.study.kernel.vectors import Tile, Vector, compiled, dot, exp, if_positive, inlined, load, sqrt, store, tile

Floats = NDArray[np.float32]
BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-8
# Added to every gradient. It is far too small to move a weight, but keeps a dead unit's averages
# from decaying into denormal numbers, on which many CPUs are a hundred times as slow.
_TINY = 1e-17
NO_DROPOUT = -1  # in place of where a tile's masks begin


class Network(NamedTuple):
    sizes: NDArray[np.int64]  # inputs, each hidden layer, outputs
    tanh: bool
    slope: np.float32  # else, of the activation below zero
    keep: float  # the share of hidden units that dropout leaves
    weights: Floats  # (n, LANES), laid out by draws.draw_weights; the next three are alike
    gradients: Floats  # summed over the tiles of a batch
    means: Floats
    squares: Floats
    values: Floats  # (units, ROWS, LANES), layer after layer, inputs first
    deltas: Floats  # the loss's gradient with respect to each unit, before its activation
    masks: Floats  # for each tile of a batch, one array like `values`: 0 for a dropped unit, and else 1 / keep


class Rule(NamedTuple):
    """One update of Adam, AdamW or SGD."""

    adam: bool
    correction: np.float32  # on the rate; for Adam, this and epsilon hold its bias corrections
    epsilon: np.float32
    momentum: np.float32
    decay: np.float32  # added to the gradient, times the weight
    decoupled_decay: np.float32  # AdamW's
    clip: np.float32  # the largest norm of the gradient, or 0 for any
    rates: Floats  # (1, LANES)


@inlined
def activate(net: Network, x: Tile) -> Tile:
    if net.tanh:
        return 1 - 2 / (exp(x + x) + 1)
    return if_positive(x, x, x * net.slope)


@inlined
def derivative(net: Network, activated: Tile) -> Tile:
    if net.tanh:
        return 1 - activated * activated
    return if_positive(activated, 1, net.slope)


@compiled
def forward(net: Network, masks: int) -> None:
    """From the inputs at the start of `net.values` to the outputs at its end."""
    weights, values, layers = net.weights, net.values, len(net.sizes) - 1
    start = inputs = 0
    for layer in range(layers):
        fan_in, fan_out = net.sizes[layer], net.sizes[layer + 1]
        outputs, biases = inputs + fan_in, start + fan_in * fan_out
        # Two units at a time share each load of an input. An odd last unit is paired with itself.
        for unit in range(0, fan_out, 2):
            other = min(unit + 1, fan_out - 1)
            first, second = tile(load(weights, biases + unit)), tile(load(weights, biases + other))
            for i in range(fan_in):
                x = load(values, inputs + i)
                first += x * load(weights, start + i * fan_out + unit)
                second += x * load(weights, start + i * fan_out + other)
            if layer < layers - 1:
                first, second = activate(net, first), activate(net, second)
                if masks != NO_DROPOUT:
                    first *= load(net.masks, masks + outputs + unit)
                    second *= load(net.masks, masks + outputs + other)
            store(values, outputs + unit, first)
            store(values, outputs + other, second)
        start, inputs = biases + fan_out, outputs


@compiled
def backward(net: Network, rule: Rule, masks: int, first: bool, update: bool) -> None:
    """From the deltas of the outputs. With `update`, each weight is updated as soon as the pass is done with it."""
    rate = load(rule.rates, 0)
    weights, values, deltas = net.weights, net.values, net.deltas
    end, outputs = len(weights), len(values) - net.sizes[-1]
    for layer in range(len(net.sizes) - 2, -1, -1):
        fan_in, fan_out = net.sizes[layer], net.sizes[layer + 1]
        at, inputs = end - (fan_in + 1) * fan_out, outputs - fan_in
        end = at
        for i in range(fan_in + 1):
            x = load(values, inputs + i) if i < fan_in else tile(1)  # a bias is a weight on the constant 1
            back = tile(0)
            for unit in range(fan_out):
                delta, weight = load(deltas, outputs + unit), load(weights, at)
                back += delta * weight
                gradient = dot(delta, x, _TINY) if first else dot(delta, x, load(net.gradients, at))
                if update:
                    store(weights, at, updated(net, rule, rate, at, weight, gradient))
                else:
                    store(net.gradients, at, gradient)
                at += 1
            if layer > 0 and i < fan_in:
                if masks != NO_DROPOUT:
                    back, x = back * load(net.masks, masks + inputs + i), x * net.keep
                store(deltas, inputs + i, back * derivative(net, x))
        outputs = inputs


@compiled
def clipped_update(net: Network, rule: Rule) -> None:
    """As after `clip_grad_norm_`, which needs the whole gradient before any weight moves."""
    squares = load(net.gradients, 0) * load(net.gradients, 0)
    for at in range(1, len(net.weights)):
        squares += load(net.gradients, at) * load(net.gradients, at)
    share = rule.clip / (sqrt(squares) + 1e-6)
    share, rate = if_positive(share - 1, 1, share), load(rule.rates, 0)
    for at in range(len(net.weights)):
        gradient = load(net.gradients, at) * share + _TINY
        store(net.weights, at, updated(net, rule, rate, at, load(net.weights, at), gradient))


@inlined
def updated(net: Network, rule: Rule, rate: Vector, at: int, weight: Vector, gradient: Vector) -> Vector:
    gradient += weight * rule.decay
    mean = load(net.means, at)
    if not rule.adam:
        mean = mean * rule.momentum + gradient
        store(net.means, at, mean)
        return weight - mean * rate
    mean += (gradient - mean) * (1 - BETA1)
    square = load(net.squares, at) * BETA2 + gradient * (1 - BETA2) * gradient
    store(net.means, at, mean)
    store(net.squares, at, square)
    shrink, step = 1 - rate * rule.decoupled_decay, rate * rule.correction
    return weight * shrink - mean * step / (sqrt(square) + rule.epsilon)
