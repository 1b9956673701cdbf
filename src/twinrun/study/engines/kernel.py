"""Set up the kernel's arrays, and run it on each LANES seeds in turn."""

import math
from itertools import pairwise

import numpy as np
from numpy import float32
from numpy.typing import NDArray

from twinrun.settings import OptimizerSettings, Settings
from twinrun.study.kernel import draws
from twinrun.study.kernel.network import Floats, Network, Rule
from twinrun.study.kernel.training import TOTALS, Schedule, Scratch, train
from twinrun.study.kernel.vectors import LANES, ROWS
from twinrun.study.problems import Outcomes, Problems


def train_seeds(problems: Problems, settings: Settings, stop: NDArray[np.bool_]) -> Outcomes:
    count, rows = problems.train.y.shape
    schedule = schedule_of(settings, rows)
    held_out = max(problems.val.y.shape[1], problems.test.y.shape[1])
    in_order = np.repeat(np.arange(held_out, dtype=np.int32)[:, None], LANES, axis=1)
    histories = []
    for lanes in lane_groups(count):
        shuffler, weights = start_lanes(problems, settings, lanes)
        history = np.zeros((math.ceil(schedule.updates / schedule.updates_per_epoch), TOTALS, LANES), float32)
        train(
            _network(problems.sizes(settings), settings.mlp.activation, weights),
            _rule(settings.update_rule),
            schedule,
            shuffler,
            problems.train.of(lanes),
            problems.val.of(lanes),
            problems.test.of(lanes),
            Scratch(_zeros(1, ROWS), _zeros(1, ROWS), _zeros(TOTALS), in_order),
            history,
            stop,
        )
        histories.append(history)
    totals = np.concatenate(histories, axis=2)[:, :, :count].transpose(1, 2, 0)
    return Outcomes.of(problems, schedule.updates, totals[1:], np.isfinite(totals[0]).all(axis=1))


def schedule_of(settings: Settings, rows: int) -> Schedule:
    data = settings.data
    return Schedule(
        data.batch_size, data.updates_per_pass(rows), settings.updates_per_epoch(rows), settings.updates(rows)
    )


def lane_groups(count: int) -> NDArray[np.intp]:
    """Return (groups, LANES) indices of seeds. Spare lanes repeat the last seed."""
    return np.minimum(np.arange(-(-count // LANES) * LANES), count - 1).reshape(-1, LANES)


def start_lanes(problems: Problems, settings: Settings, lanes: NDArray[np.intp]) -> tuple[draws.Shuffler, Floats]:
    """Return the seeds' generators, having drawn the initial weights from them, and those weights."""
    data, sizes = settings.data, problems.sizes(settings)
    kind = draws.FIXED if not data.shuffle else draws.SLICES if data.loader == "slices" else draws.LOADER
    shuffler = draws.new_shuffler(problems.seeds[lanes], kind, problems.train.y.shape[1])
    weights = _zeros(sum((fan_in + 1) * fan_out for fan_in, fan_out in pairwise(sizes)))
    draws.draw_weights(shuffler.main, sizes, weights)
    return shuffler, weights


def _network(sizes: NDArray[np.int64], activation: str, weights: Floats) -> Network:
    slope = float32(0.01 if activation == "leaky_relu" else 0)
    gradients, means, squares = (_zeros(len(weights)) for _ in range(3))
    values, deltas = (_zeros(sizes.sum(), ROWS) for _ in range(2))
    return Network(sizes, activation == "tanh", slope, weights, gradients, means, squares, values, deltas)


def _rule(settings: OptimizerSettings) -> Rule:
    decoupled = settings.name == "adamw"
    decay, shrink = (0, 1 - settings.lr * settings.weight_decay) if decoupled else (settings.weight_decay, 1)
    with np.errstate(over="ignore"):
        return Rule(settings.name != "sgd", *map(float32, (settings.lr, 0, settings.momentum, decay, shrink)))


def _zeros(*shape: int) -> Floats:
    """An array of vectors that start on cache lines. NumPy aligns less, and a split load costs double."""
    size = math.prod(shape) * LANES
    spare = np.zeros(size + 16, float32)
    start = -spare.ctypes.data % 64 // 4
    return spare[start : start + size].reshape(*shape, LANES)
