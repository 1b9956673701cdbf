"""Set up the kernel's arrays, and run it on each LANES seeds in turn."""

import math
from concurrent.futures import CancelledError

import numpy as np
from numpy import float32
from numpy.typing import NDArray

from twinrun.kernel import draws
from twinrun.kernel.matrices import Floats
from twinrun.kernel.network import CHUNK, STRIP, Network, Rule
from twinrun.kernel.problems import Outcomes, Problems, Stack, named_weights
from twinrun.kernel.schedules import schedule_of
from twinrun.kernel.training import TOTALS, Batching, Progress, Rows, Scratch, train
from twinrun.kernel.vectors import LANES
from twinrun.settings import INPUT_SCALE_RATE, Settings
from twinrun.tables.sizes import count_weights


def train_seeds(
    problems: Problems, settings: Settings, stop: NDArray[np.bool_], keep_weights: bool = False
) -> Outcomes:
    count, rows = problems.train.rows.shape
    batching, sizes = batching_of(settings, rows), problems.sizes(settings)
    epochs = math.ceil(batching.updates / batching.updates_per_epoch)
    histories, best_weights = [], []
    for lanes in lane_groups(count):
        weights = _zeros(count_weights(sizes.tolist()) + _scales(sizes, settings))
        weights[count_weights(sizes.tolist()) :] = 1 / INPUT_SCALE_RATE
        training, val, test = (_in_lanes(stack, lanes) for stack in (problems.train, problems.val, problems.test))
        shuffler = start_lanes(problems, settings, lanes, training.order, weights)
        history = np.zeros((epochs, TOTALS, LANES), float32)
        progress = _progress(len(weights) if keep_weights else 0)
        train(
            _network(sizes, settings, weights, rows),
            _rule(settings),
            batching,
            schedule_of(settings, epochs),
            shuffler,
            training._replace(order=shuffler.order),
            val,
            test,
            Scratch(_zeros(CHUNK), _zeros(TOTALS)),
            progress,
            history,
            stop,
        )
        if stop[0]:
            raise CancelledError
        histories.append(history)
        best_weights += list(progress.best_weights.T)
    totals = np.concatenate(histories, axis=2)[:, :, :count].transpose(1, 2, 0)
    kept = [named_weights(flat, sizes, settings.mlp) for flat in best_weights[:count] if keep_weights]
    return Outcomes.of(problems, batching.updates, totals[1:], np.isfinite(totals[0]).all(axis=1), kept)


def batching_of(settings: Settings, rows: int) -> Batching:
    data = settings.data
    return Batching(
        data.batch_size, data.updates_per_pass(rows), settings.updates_per_epoch(rows), settings.updates(rows)
    )


def lane_groups(count: int) -> NDArray[np.intp]:
    """Return (groups, LANES) indices of seeds. Spare lanes repeat the last seed."""
    return np.minimum(np.arange(-(-count // LANES) * LANES), count - 1).reshape(-1, LANES)


def _in_lanes(stack: Stack, lanes: NDArray[np.intp]) -> Rows:
    return Rows(stack.x, stack.y.reshape(-1, 1), np.ascontiguousarray(stack.rows[lanes].T, np.uint32))


def start_lanes(
    problems: Problems, settings: Settings, lanes: NDArray[np.intp], rows: NDArray[np.uint32], weights: Floats
) -> draws.Shuffler:
    """Return the seeds' generators, set to shuffle `rows`, having drawn the initial `weights` from them."""
    data, sizes = settings.data, problems.sizes(settings)
    shuffler = draws.new_shuffler(problems.seeds[lanes], data.shuffle, data.loader == "dataloader", rows)
    draws.draw_weights(shuffler.main, sizes, weights)
    return shuffler


def _network(sizes: NDArray[np.int64], settings: Settings, weights: Floats, rows: int) -> Network:
    activation, keep = settings.mlp.activation, 1 - settings.mlp.dropout
    units = int(sizes.sum()) + len(sizes)
    values = _zeros(CHUNK, units)
    values[:, (sizes + 1).cumsum() - 1] = 1
    return Network(
        sizes=sizes,
        units=units,
        tanh=activation == "tanh",
        slope=float32(0.01 if activation == "leaky_relu" else 0),
        keep=keep,
        weights=weights,
        gradients=_zeros(len(weights)),
        means=_zeros(len(weights)),
        squares=_zeros(len(weights)),
        values=values.reshape(-1, LANES),
        deltas=_zeros(CHUNK * units),
        masks=_zeros(min(settings.data.batch_size, rows) * units if keep < 1 else 0),
        strip=_zeros(STRIP * sizes[1:].max()),
        scales=_scales(sizes, settings),
        unscaled=_zeros(CHUNK * _scales(sizes, settings)),
    )


def _scales(sizes: NDArray[np.int64], settings: Settings) -> int:
    return int(sizes[0]) if settings.mlp.scale_inputs else 0


def _rule(settings: Settings) -> Rule:
    optimizer, decoupled = settings.update_rule, settings.update_rule.name == "adamw"
    with np.errstate(over="ignore"):
        return Rule(
            adam=optimizer.name != "sgd",
            correction=float32(1),
            epsilon=float32(0),
            momentum=float32(optimizer.momentum),
            decay=float32(0 if decoupled else optimizer.weight_decay),
            decoupled_decay=float32(optimizer.weight_decay if decoupled else 0),
            clip=float32(settings.trainer.gradient_clip_val or 0),
            rates=_zeros(1),
        )


def _progress(weights: int) -> Progress:
    lowest = np.full((1, LANES), np.inf, float32)
    return Progress(lowest, _zeros(weights), np.full(LANES, np.inf), np.zeros(LANES, np.int64), np.ones(LANES))


def _zeros(*shape: int) -> Floats:
    """An array of vectors that start on cache lines. NumPy aligns less, and a split load costs double."""
    size = math.prod(shape) * LANES
    spare = np.zeros(size + 16, float32)
    start = -spare.ctypes.data % 64 // 4
    return spare[start : start + size].reshape(*shape, LANES)
