"""Many seeds' splits, stacked for the engines that train them together."""

import math
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from twinrun.data.encoder import Encoder
from twinrun.data.split import encode_split, split_rows
from twinrun.data.table import Table
from twinrun.settings import Settings

Floats = NDArray[np.float32]
_local = threading.local()


@dataclass(frozen=True)
class Problems:
    """Seeds whose inputs have one width. That can vary, as a rare category may be missing from the training rows."""

    seeds: NDArray[np.uint32]
    outputs: int
    x_train: Floats  # (seeds, rows, inputs)
    y_train: Floats  # (seeds, rows): scaled values, or class numbers
    x_val: Floats
    y_val: Floats
    scales: NDArray[np.float64]  # of each seed's target

    def sizes(self, settings: Settings) -> NDArray[np.int64]:
        return np.array([self.x_train.shape[2], *settings.model.hidden, self.outputs], np.int64)


@dataclass(frozen=True)
class Curves:
    """Validation scores after each epoch, as (seeds, epochs). A run that diverged is NaN throughout."""

    loss: NDArray[np.float64]
    accuracy: NDArray[np.float64] | None = None

    @staticmethod
    def of(
        problems: Problems, loss: NDArray[np.floating], correct: NDArray[np.floating], sound: NDArray[np.bool_]
    ) -> "Curves":
        """From sums over the validation rows, in the scaled units of training."""
        rows = problems.y_val.shape[1]
        spoilt = np.where(sound & np.isfinite(loss).all(axis=1), 0, np.nan)[:, None]
        with np.errstate(invalid="ignore"):
            scaled = loss.astype(np.float64) / rows * problems.scales[:, None] ** 2 + spoilt
        return Curves(scaled, correct.astype(np.float64) / rows + spoilt if problems.outputs > 1 else None)


def stack_problems(table: Table, train_size: float, seeds: Sequence[int]) -> Iterator[Problems]:
    splits = [_split_rows(table, train_size, seed) for seed in seeds]
    if not table.scaled:  # no seed changes the encoding, so the rows are encoded once
        everything = slice(None)
        encoder = Encoder.fit(table, everything)
        x, y = encoder.encode(table.features), encoder.encode_target(table.target, everything)[:, 0]
        train, val = (np.array(rows) for rows in zip(*splits, strict=True))
        parts = x.take(train, axis=0), y[train], x.take(val, axis=0), y[val]
        yield Problems(np.array(seeds, np.uint32), 1, *parts, np.ones(len(seeds)))
        return
    encoded = {seed: encode_split(table, *rows) for seed, rows in zip(seeds, splits, strict=True)}
    for width in sorted({split.encoder.inputs for split in encoded.values()}):
        alike = {seed: split for seed, split in encoded.items() if split.encoder.inputs == width}
        group = list(alike.values())
        yield Problems(
            np.array(list(alike), np.uint32),
            group[0].encoder.outputs,
            np.stack([split.x_train for split in group]),
            np.stack([split.y_train.ravel() for split in group]).astype(np.float32),
            np.stack([split.x_val for split in group]),
            np.stack([split.y_val.ravel() for split in group]).astype(np.float32),
            np.array([split.encoder.target.scale for split in group]),
        )


def _split_rows(table: Table, train_size: float, seed: int) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """scikit-learn's plain split, without its checks, which take as long as the kernel's whole training."""
    if table.task == "classification":
        return split_rows(table, train_size, seed)
    if not hasattr(_local, "random"):
        _local.random = np.random.RandomState()
    _local.random.seed(seed)
    order = _local.random.permutation(table.rows)
    held_out = table.rows - math.floor(train_size * table.rows)
    return order[held_out:], order[:held_out]
