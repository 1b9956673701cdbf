"""The training loop, for one seed in each lane.

Numba checks a cached function against its own file alone. After editing what this one calls, touch this file too.
"""

from typing import NamedTuple

import numpy as np
from numpy import float32
from numpy.typing import NDArray

from twinrun.kernel.draws import Shuffler, draw_masks, next_order
from twinrun.kernel.matrices import Floats
from twinrun.kernel.memory import load, store, take
from twinrun.kernel.network import (
    BETA1,
    BETA2,
    CHUNK,
    EPSILON,
    NO_DROPOUT,
    Network,
    Rule,
    backward,
    clipped_update,
    forward,
)
from twinrun.kernel.schedules import Schedule
from twinrun.kernel.vectors import (
    LANES,
    Vector,
    compiled,
    exp,
    if_positive,
    inlined,
    internal,
    keep_loops_rolled,
    log,
    vector,
)

TOTALS = 5  # the training loss; the validation rows' loss and hits; the test rows' loss and hits
TRAINING, VALIDATION, TEST = np.array([0, 1, 3])  # where each begins


class Batching(NamedTuple):
    batch_size: int
    updates_per_pass: int
    updates_per_epoch: int
    updates: int


class Progress(NamedTuple):
    """What each lane's validation losses have led to so far."""

    lowest: Floats  # (1, LANES)
    best_weights: Floats  # those of the lowest loss, laid out as the network's; empty if they are not wanted
    to_beat: NDArray[np.float64]  # (LANES,): ReduceLROnPlateau's own record, which a tiny gain does not move
    stalled: NDArray[np.int64]  # (LANES,): epochs since then
    reduction: NDArray[np.float64]  # (LANES,): the product of its factors


class Scratch(NamedTuple):
    targets: Floats  # (CHUNK, LANES)
    totals: Floats  # (TOTALS, LANES)


class Rows(NamedTuple):
    """Each lane's training, validation or test rows."""

    x: Floats  # (n, inputs)
    y: Floats  # (n, 1)
    order: NDArray[np.uint32]  # (rows, LANES): places in x and y


@compiled
def train(
    net: Network,
    rule: Rule,
    batching: Batching,
    schedule: Schedule,
    shuffler: Shuffler,
    rows: Rows,
    val: Rows,
    test: Rows,
    scratch: Scratch,
    progress: Progress,
    history: Floats,
    stop: NDArray[np.bool_],
) -> None:
    """Fill `history`, of shape (epochs, TOTALS, LANES), with `scratch.totals` after each epoch."""
    keep_loops_rolled()
    epoch, decayed1, decayed2 = 0, 1.0, 1.0
    for update in range(batching.updates):
        if update % batching.updates_per_epoch == 0:
            for lane in range(LANES):
                rule.rates[0, lane] = schedule.rates[epoch] * progress.reduction[lane]
        batch = update % batching.updates_per_pass
        if batch == 0:
            next_order(shuffler)
        now = rule
        if rule.adam:
            decayed1, decayed2 = decayed1 * BETA1 + 1e-300, decayed2 * BETA2 + 1e-300  # never denormal
            root = np.sqrt((1 - decayed2) / (1 - BETA2))
            correction, epsilon = float32(root * (1 - BETA1) / (1 - decayed1)), float32(EPSILON * root)
            now = Rule(
                True, correction, epsilon, rule.momentum, rule.decay, rule.decoupled_decay, rule.clip, rule.rates
            )

        begin = batch * batching.batch_size
        end = min(begin + batching.batch_size, len(shuffler.order))
        if net.keep < 1:
            draw_masks(shuffler.main, net.sizes, net.units, end - begin, net.keep, net.masks)
        for first in range(begin, end, CHUNK):
            count = min(CHUNK, end - first)
            masks = (first - begin) * net.units if net.keep < 1 else NO_DROPOUT
            gather(net, scratch, rows, first, count)
            forward(net, count, masks)
            score(net, scratch, count, 1 / (end - begin), TRAINING)
            backward(net, now, count, masks, first == begin, first + count == end and not rule.clip)
        if rule.clip:
            clipped_update(net, now)

        if (update + 1) % batching.updates_per_epoch == 0 or update + 1 == batching.updates:
            evaluate(net, scratch, val, VALIDATION)
            evaluate(net, scratch, test, TEST)
            keep_best(net, scratch, progress)
            reduce_on_plateau(schedule, epoch, scratch, progress)
            for total in range(TOTALS):
                for lane in range(LANES):
                    history[epoch, total, lane] = scratch.totals[total, lane]
                store(scratch.totals, total, 0)
            epoch += 1
        if stop[0]:
            return


@internal
def keep_best(net: Network, scratch: Scratch, progress: Progress) -> None:
    keep_loops_rolled()
    loss, lowest, best = load(scratch.totals, VALIDATION), load(progress.lowest, 0), progress.best_weights
    for at in range(len(best)):
        store(best, at, if_positive(lowest - loss, load(net.weights, at), load(best, at)))
    store(progress.lowest, 0, if_positive(lowest - loss, loss, lowest))


@internal
def reduce_on_plateau(schedule: Schedule, epoch: int, scratch: Scratch, progress: Progress) -> None:
    """torch's ReduceLROnPlateau, with its default threshold and eps."""
    keep_loops_rolled()
    for lane in range(LANES):
        loss = scratch.totals[VALIDATION, lane]
        progress.stalled[lane] += 1
        if loss < progress.to_beat[lane] * (1 - 1e-4):
            progress.to_beat[lane], progress.stalled[lane] = loss, 0
        if progress.stalled[lane] > schedule.patience:
            progress.stalled[lane] = 0
            if schedule.rates[epoch] * progress.reduction[lane] * (1 - schedule.factor) > 1e-8:
                progress.reduction[lane] *= schedule.factor


@internal
def evaluate(net: Network, scratch: Scratch, held_out: Rows, total: int) -> None:
    rows = len(held_out.order)
    for first in range(0, rows, CHUNK):
        count = min(CHUNK, rows - first)
        gather(net, scratch, held_out, first, count)
        forward(net, count, NO_DROPOUT)
        score(net, scratch, count, 1.0, total)


@internal
def gather(net: Network, scratch: Scratch, rows: Rows, first: int, count: int) -> None:
    """Load each lane's next rows."""
    keep_loops_rolled()
    for row in range(count):
        sources = load(rows.order, first + row)
        store(scratch.targets, row, take(rows.y, sources, 0))
        for feature in range(rows.x.shape[1]):
            store(net.values, row * net.units + feature, take(rows.x, sources, feature))


@internal
def score(net: Network, scratch: Scratch, rows: int, share: float, total: int) -> None:
    """Add the rows' loss to its total, and set the deltas of the outputs. `share` is a row's in the mean loss."""
    keep_loops_rolled()
    classes, loss, hits = net.sizes[-1], vector(0), vector(0)
    for row in range(rows):
        outputs, target = (row + 1) * net.units - 1 - classes, load(scratch.targets, row)
        if classes == 1:
            error = load(net.values, outputs) - target
            store(net.deltas, outputs, error * (2 * share))
            loss += error * error
            continue

        highest, predicted, correct = load(net.values, outputs), vector(0), vector(0)
        for label in range(classes):
            logit = load(net.values, outputs + label)
            predicted = if_positive(logit - highest, label, predicted)
            highest = if_positive(logit - highest, logit, highest)
            correct += logit * matches(target, label)
        normaliser = vector(0)
        for label in range(classes):
            weight = exp(load(net.values, outputs + label) - highest)
            store(net.deltas, outputs + label, weight)
            normaliser += weight
        for label in range(classes):
            probability = load(net.deltas, outputs + label) / normaliser
            store(net.deltas, outputs + label, (probability - matches(target, label)) * share)
        # In training the loss only has to show whether it is finite, which spares the logarithm.
        loss += (highest - correct) + (normaliser if total == TRAINING else log(normaliser))
        hits += matches(target, predicted)

    store(scratch.totals, total, load(scratch.totals, total) + loss * share)
    if total != TRAINING:
        store(scratch.totals, total + 1, load(scratch.totals, total + 1) + hits)


@inlined
def matches(a: Vector, b: Vector) -> Vector:
    """1 where two whole numbers are equal, and 0 elsewhere."""
    return if_positive((a - b) * (a - b), 0, 1)
