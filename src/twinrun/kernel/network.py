"""Some rows through the network and back, with the optimizer close behind the backward pass."""

from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from twinrun.kernel.matrices import ROWS, Floats, Matrix, multiply, offsets
from twinrun.kernel.memory import load, load_block, store, store_block
from twinrun.kernel.vectors import (
    Vector,
    dot,
    exp,
    if_positive,
    inlined,
    internal,
    keep_loops_rolled,
    outer,
    sqrt,
    vector,
)
from twinrun.settings import INPUT_SCALE_RATE

BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-8
CHUNK = 40  # rows at a time, so that their values stay in the cache
# A weight is a whole vector, so 256 by 256 of them take 4 MB, and outgrow the L2 cache. Both passes therefore finish
# with a few inputs' weights before they fetch the next. This makes [256,256] a quarter faster.
DEPTH = 32  # inputs at a time in the forward pass
STRIP = 20  # and in the backward pass, which also holds their gradients
NO_DROPOUT = cast(int, np.intp(-1))  # in place of where a chunk's masks begin
# Added to every gradient. It is far too small to move a weight, but keeps a dead unit's averages
# from decaying into denormal numbers, on which many CPUs are a hundred times as slow.
_TINY = 1e-17


class Network(NamedTuple):
    sizes: NDArray[np.int64]  # inputs, each hidden layer, outputs
    units: int  # of one row: layer after layer, each followed by the constant 1 on which the biases are weights
    tanh: bool
    slope: np.float32  # else, of the activation below zero
    keep: float  # the share of hidden units that dropout leaves
    weights: Floats  # (n, LANES), laid out by draws.draw_weights; the next three are alike
    gradients: Floats  # summed over the chunks of a batch
    means: Floats  # for Adam, decaying sums: the factors 1 - beta that make them averages are in the Rule
    squares: Floats
    values: Floats  # (CHUNK * units, LANES)
    deltas: Floats  # alike: the loss's gradient with respect to each unit, before its activation
    masks: Floats  # alike, for a whole batch: 0 for a dropped unit, and else 1 / keep
    strip: Floats  # (STRIP * the widest layer, LANES)
    scales: int  # with model.scale_inputs, the number of inputs, whose InputScale is at the end of `weights`; else 0
    unscaled: Floats  # (CHUNK * scales, LANES): the inputs as they came


class Layer(NamedTuple):
    start: int  # of its weights
    inputs: int  # where they begin in a row of units
    outputs: int
    fan_in: int
    fan_out: int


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
def activate(net: Network, x: Vector) -> Vector:
    if net.tanh:
        return 1 - 2 / (exp(x + x) + 1)
    return if_positive(x, x, x * net.slope)


@inlined
def derivative(net: Network, activated: Vector) -> Vector:
    if net.tanh:
        return 1 - activated * activated
    return if_positive(activated, 1, net.slope)


@internal
def forward(net: Network, rows: int, masks: int) -> None:
    """From the inputs at the start of each row of `net.values` to the outputs at its end."""
    values, units, layers = net.values, net.units, len(net.sizes) - 1
    if net.scales:
        scale_inputs(net, rows)
    start = inputs = 0
    for layer in range(layers):
        fan_in, fan_out = net.sizes[layer], net.sizes[layer + 1]
        outputs = inputs + fan_in + 1
        for i in range(0, fan_in + 1, DEPTH):
            below, weights = Matrix(values, inputs + i, units, 1), Matrix(net.weights, start + i * fan_out, fan_out, 1)
            depth = min(DEPTH, fan_in + 1 - i)
            multiply(below, weights, Matrix(values, outputs, units, 1), rows, depth, fan_out, add=i > 0)
        for row in range(rows if layer < layers - 1 else 0):
            for at in range(row * units + outputs, row * units + outputs + fan_out):
                x = activate(net, load(values, at))
                store(values, at, x if masks == NO_DROPOUT else x * load(net.masks, masks + at))
        start, inputs = start + (fan_in + 1) * fan_out, outputs


@internal
def backward(net: Network, rule: Rule, rows: int, masks: int, first: bool, update: bool) -> None:
    """From the deltas of the outputs. With `update`, each weight is updated as soon as the pass is done with it."""
    values, deltas, units = net.values, net.deltas, net.units
    start, outputs = len(net.weights) - net.scales, units - net.sizes[-1] - 1
    for depth in range(len(net.sizes) - 2, -1, -1):
        fan_in, fan_out = net.sizes[depth], net.sizes[depth + 1]
        start, inputs = start - (fan_in + 1) * fan_out, outputs - fan_in - 1
        layer = Layer(start, inputs, outputs, fan_in, fan_out)
        if first and update and rows <= ROWS:
            back_weight_by_weight(net, rule, layer, rows)
        else:
            back_by_products(net, rule, layer, rows, first, update)
        for row in range(rows if depth > 0 else 0):
            for at in range(row * units + inputs, row * units + inputs + fan_in):
                back, x = load(deltas, at), load(values, at)
                if masks != NO_DROPOUT:
                    back, x = back * load(net.masks, masks + at), x * net.keep
                store(deltas, at, back * derivative(net, x))
        outputs = inputs
    if net.scales:
        back_through_scales(net, rule, rows, first, update)


@internal
def scale_inputs(net: Network, rows: int) -> None:
    keep_loops_rolled()
    start = len(net.weights) - net.scales
    for row in range(rows):
        for i in range(net.scales):
            x = load(net.values, row * net.units + i)
            store(net.unscaled, row * net.scales + i, x)
            store(net.values, row * net.units + i, x * (load(net.weights, start + i) * INPUT_SCALE_RATE))


@internal
def back_through_scales(net: Network, rule: Rule, rows: int, first: bool, update: bool) -> None:
    keep_loops_rolled()
    start, rate = len(net.weights) - net.scales, load(rule.rates, 0)
    for i in range(net.scales):
        total = vector(0)
        for row in range(rows):
            total += load(net.deltas, row * net.units + i) * load(net.unscaled, row * net.scales + i)
        add_gradient(net, rule, rate, start + i, total * INPUT_SCALE_RATE, first, update)


@inlined
def add_gradient(net: Network, rule: Rule, rate: Vector, at: int, gradient: Vector, first: bool, update: bool) -> None:
    """Add a chunk's gradient to those of the batch's earlier chunks, and update the weight or else store the sum."""
    gradient += vector(_TINY) if first else load(net.gradients, at)
    if update:
        update_weight(net, rule, rate, at, gradient)
    else:
        store(net.gradients, at, gradient)


@internal
def back_by_products(net: Network, rule: Rule, layer: Layer, rows: int, first: bool, update: bool) -> None:
    start, inputs, outputs, fan_in, fan_out = layer
    above, rate = Matrix(net.deltas, outputs, net.units, 1), load(rule.rates, 0)
    for i in range(0, fan_in + 1, STRIP):
        height, begin, strip = min(STRIP, fan_in + 1 - i), start + i * fan_out, Matrix(net.strip, 0, fan_out, 1)
        if start > 0 or net.scales:  # else the network's inputs need no deltas
            weights, below = Matrix(net.weights, begin, 1, fan_out), Matrix(net.deltas, inputs + i, net.units, 1)
            multiply(above, weights, below, rows, fan_out, min(STRIP, fan_in - i), add=np.False_)
        multiply(Matrix(net.values, inputs + i, 1, net.units), above, strip, height, rows, fan_out, add=np.False_)
        for at in range(begin, begin + height * fan_out):
            add_gradient(net, rule, rate, at, load(net.strip, at - begin), first, update)


@inlined
def back_weight_by_weight(net: Network, rule: Rule, layer: Layer, rows: int) -> None:
    """For a batch of one block of rows, whose products the CPU can make while it waits for Adam's root and division."""
    start, inputs, outputs, fan_in, fan_out = layer
    each_row, rate = offsets(0, ROWS, net.units), load(rule.rates, 0)
    for row in range(rows, ROWS):  # the block's spare rows must add nothing
        for j in range(fan_out):
            store(net.deltas, row * net.units + outputs + j, 0)
    for i in range(fan_in + 1):
        x = load_block(net.values, inputs + i, each_row, (0,))
        back = x * 0
        for j in range(fan_out):
            at, above = start + i * fan_out + j, load_block(net.deltas, outputs + j, each_row, (0,))
            back += outer(load(net.weights, at), above)
            update_weight(net, rule, rate, at, dot(x, above, _TINY))
        store_block(net.deltas, inputs + i, (0,), each_row, back)


@internal
def clipped_update(net: Network, rule: Rule) -> None:
    """As after `clip_grad_norm_`, which needs the whole gradient before any weight moves."""
    keep_loops_rolled()
    squares = vector(0)
    for at in range(len(net.weights)):
        squares += load(net.gradients, at) * load(net.gradients, at)
    share = rule.clip / (sqrt(squares) + 1e-6)
    share, rate = if_positive(share - 1, 1, share), load(rule.rates, 0)
    for at in range(len(net.weights)):
        update_weight(net, rule, rate, at, load(net.gradients, at) * share + _TINY)


@inlined
def update_weight(net: Network, rule: Rule, rate: Vector, at: int, gradient: Vector) -> None:
    """A reciprocal root with a Newton step was slower than this root and division on an AMD EPYC."""
    weight, mean = load(net.weights, at), load(net.means, at)
    gradient += weight * rule.decay
    if rule.adam:
        mean = mean * BETA1 + gradient
        square = load(net.squares, at) * BETA2 + gradient * gradient
        store(net.squares, at, square)
        shrink, step = 1 - rate * rule.decoupled_decay, rate * rule.correction
        weight = weight * shrink - mean * step / (sqrt(square) + rule.epsilon)
    else:
        mean = mean * rule.momentum + gradient
        weight -= mean * rate
    store(net.means, at, mean)
    store(net.weights, at, weight)
