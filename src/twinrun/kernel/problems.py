"""Many seeds' splits, stacked for the engines that train them together, and the scores that come back."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from twinrun.settings import DataSettings, ModelSettings, Settings
from twinrun.tables.encoder import Encoder
from twinrun.tables.partition import Partition, partition_rows
from twinrun.tables.split import Examples, encode_split
from twinrun.tables.table import Table

Floats = NDArray[np.float32]
Weights = Mapping[str, Any]  # a network's state_dict, of arrays or tensors


class Stack(NamedTuple):
    """Each seed's rows. Seeds that encode the table alike share one copy of it."""

    x: Floats  # (n, inputs)
    y: Floats  # (n,): scaled values, or class numbers
    rows: NDArray[np.intp]  # (seeds, rows): places in x and y

    @property
    def length(self) -> int:
        return int(self.rows.shape[1])


@dataclass(frozen=True)
class Problems:
    """The splits of seeds that can train together, as they have the same numbers of inputs and of rows."""

    seeds: NDArray[np.uint32]
    outputs: int
    scales: NDArray[np.float64]  # of each seed's target
    train: Stack
    val: Stack
    test: Stack

    def sizes(self, settings: Settings) -> NDArray[np.int64]:
        return np.array([self.train.x.shape[1], *settings.mlp.hidden, self.outputs], np.int64)


@dataclass(frozen=True)
class Outcomes:
    """Each metric's scores, by name. A run that diverged is NaN throughout."""

    seeds: Sequence[int]
    updates: int
    losses: NDArray[np.float64]  # (seeds, epochs): the validation loss that picks the best epoch
    val: dict[str, NDArray[np.float64]]  # (seeds, epochs)
    test: dict[str, NDArray[np.float64]]  # (seeds,): at the best epoch; empty without test rows
    weights: Sequence[Weights] = ()  # by seed: at the best epoch, if they were asked for

    @staticmethod
    def of(
        problems: Problems,
        updates: int,
        sums: NDArray[np.floating],
        finite: NDArray[np.bool_],
        weights: Sequence[Weights],
    ) -> "Outcomes":
        """`sums` is (4, seeds, epochs): the validation rows' loss and hits, and the test rows', in scaled units."""
        nan_if_diverged = np.where(finite & np.isfinite(sums[0]).all(axis=1), 0, np.nan)[:, None]

        def scores(loss: NDArray[np.floating], hits: NDArray[np.floating], rows: int) -> dict[str, NDArray[np.float64]]:
            with np.errstate(invalid="ignore"):
                mean = loss.astype(np.float64) / rows * problems.scales[:, None] ** 2 + nan_if_diverged
            if problems.outputs == 1:
                return {"mse": mean, "rmse": np.sqrt(mean)}
            return {"log_loss": mean, "accuracy": hits.astype(np.float64) / rows + nan_if_diverged}

        val = scores(sums[0], sums[1], problems.val.length)
        losses, test_rows = val["mse" if problems.outputs == 1 else "log_loss"], problems.test.length
        test = scores(sums[2], sums[3], test_rows) if test_rows else {}
        at_best = {name: at_best_epoch(series, losses) for name, series in test.items()}
        return Outcomes(problems.seeds.tolist(), updates, losses, val, at_best, weights)


def named_weights(flat: Floats, sizes: NDArray[np.int64], model: ModelSettings) -> Weights:
    """From one seed's weights as the kernel lays them out to the state_dict of `build_mlp`."""
    named: dict[str, Floats] = {}
    modules_per_layer = 3 if model.dropout else 2
    for layer, (fan_in, fan_out) in enumerate(pairwise(sizes)):
        own, flat = np.split(flat, [(fan_in + 1) * fan_out])
        matrix, name = own.reshape(fan_in + 1, fan_out), layer * modules_per_layer + model.scale_inputs
        named |= {f"{name}.weight": matrix[:-1].T.copy(), f"{name}.bias": matrix[-1].copy()}
    return named | ({"0.weight": flat.copy()} if model.scale_inputs else {})


def at_best_epoch(series: NDArray[np.float64], losses: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.asarray(series[np.arange(len(series)), losses.argmin(axis=1)])


def stack_problems(table: Table, settings: DataSettings, seeds: Sequence[int]) -> Iterator[Problems]:
    partitions = [partition_rows(table, settings, seed) for seed in seeds]
    if not table.scaled:
        yield _unscaled(table, partitions, seeds)
        return
    by_shape: dict[tuple[int, ...], list[int]] = {}
    splits = {seed: encode_split(table, rows) for seed, rows in zip(seeds, partitions, strict=True)}
    for seed, split in splits.items():
        by_shape.setdefault((split.encoder.inputs, *map(len, split.rows)), []).append(seed)
    for alike in by_shape.values():
        group = [splits[seed] for seed in alike]
        stacks = map(_one_after_another, zip(*((split.train, split.val, split.test) for split in group), strict=True))
        scales = np.array([split.encoder.target.scale for split in group])
        yield Problems(np.array(alike, np.uint32), group[0].encoder.outputs, scales, *stacks)


def _one_after_another(parts: Sequence[Examples]) -> Stack:
    x, y = (np.concatenate(arrays, dtype=np.float32) for arrays in zip(*parts, strict=True))
    return Stack(x, y.ravel(), np.arange(len(x)).reshape(len(parts), len(parts[0].x)))


def _unscaled(table: Table, partitions: list[Partition], seeds: Sequence[int]) -> Problems:
    """No seed changes the encoding, so the rows are encoded once."""
    everything = slice(None)
    encoder = Encoder.fit(table, everything)
    x, y = encoder.encode(table.features), encoder.encode_target(table.target, everything)[:, 0]
    indices = map(np.array, zip(*partitions, strict=True))
    stacks = (Stack(x, y, rows) for rows in indices)
    return Problems(np.array(seeds, np.uint32), 1, np.ones(len(seeds)), *stacks)
