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


class Network(NamedTuple):
    sizes: NDArray[np.int64]  # inputs, each hidden layer, outputs
    tanh: bool
    slope: np.float32  # else, of the activation below zero
    weights: Floats  # (n, LANES), laid out by draws.draw_weights; the next three are alike
    gradients: Floats  # summed over the tiles of a batch
    means: Floats
    squares: Floats
    values: Floats  # (units, ROWS, LANES), layer after layer, inputs first
    deltas: Floats  # the loss's gradient with respect to each unit, before its activation


class Rule(NamedTuple):
    """One update of Adam, AdamW or SGD."""

    adam: bool
    rate: np.float32  # for Adam, these two include its bias corrections
    epsilon: np.float32
    momentum: np.float32
    decay: np.float32  # added to the gradient, times the weight
    shrink: np.float32  # AdamW's factor on the weight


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
def forward(net: Network) -> None:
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
            store(values, outputs + unit, first)
            store(values, outputs + other, second)
        start, inputs = biases + fan_out, outputs


@compiled
def backward(net: Network, rule: Rule, first: bool, last: bool) -> None:
    """From the deltas of the outputs. The last tile of a batch updates each weight as soon as it is done with it."""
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
                if last:
                    store(weights, at, updated(net, rule, at, weight, gradient))
                else:
                    store(net.gradients, at, gradient)
                at += 1
            if layer > 0 and i < fan_in:
                store(deltas, inputs + i, back * derivative(net, x))
        outputs = inputs


@inlined
def updated(net: Network, rule: Rule, at: int, weight: Vector, gradient: Vector) -> Vector:
    gradient += weight * rule.decay
    mean = load(net.means, at)
    if not rule.adam:
        mean = mean * rule.momentum + gradient
        store(net.means, at, mean)
        return weight - mean * rule.rate
    mean += (gradient - mean) * (1 - BETA1)
    square = load(net.squares, at) * BETA2 + gradient * (1 - BETA2) * gradient
    store(net.means, at, mean)
    store(net.squares, at, square)
    return weight * rule.shrink - mean * rule.rate / (sqrt(square) + rule.epsilon)
