"""A seed's training, validation and test rows, encoded."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from twinrun.errors import TwinrunError
from twinrun.settings import OptimizerSettings, Settings
from twinrun.tables.encoder import Encoder
from twinrun.tables.partition import Indices, Partition, partition_rows
from twinrun.tables.sizes import check_cells, check_weights
from twinrun.tables.table import Table


class Examples(NamedTuple):
    x: NDArray[np.float32]  # (rows, inputs)
    y: NDArray[Any]  # class numbers of shape (rows,), or scaled values of shape (rows, 1)


@dataclass(frozen=True)
class Split:
    encoder: Encoder
    rows: Partition
    train: Examples
    val: Examples
    test: Examples
    groups: NDArray[np.integer] | None = None  # for each of the table's rows: its cluster, or its value of data.group

    def groups_of(self, rows: Indices) -> NDArray[np.integer] | None:
        return None if self.groups is None else self.groups[rows]

    def class_counts(self) -> NDArray[np.intp]:
        """Count the training rows of each class."""
        return np.bincount(self.train.y, minlength=self.encoder.outputs)

    def baseline_output(self) -> NDArray[np.float64]:
        """The output of the model that ignores its inputs: the mean, or the logarithms of the classes' shares."""
        if not self.encoder.classes:
            return np.asarray(self.train.y.mean(axis=0, dtype=np.float64))
        return np.log(np.maximum(self.class_counts(), 0.5) / len(self.train.y))

    def baseline(self, examples: Examples) -> dict[str, float]:
        """Score that model."""
        output, y = self.baseline_output(), examples.y
        if not self.encoder.classes:
            mse = float(np.mean((y - output) ** 2)) * self.encoder.target.scale**2
            return {"mse": mse, "rmse": math.sqrt(mse)}
        right, classes = y == output.argmax(), len(np.unique(y))
        scores = {"accuracy": right.mean(), "log_loss": -output[y].mean(), "balanced_accuracy": right.any() / classes}
        return {name: float(score) for name, score in scores.items()} | ({"auc": 0.5} if classes > 1 else {})


def checked_partition(table: Table, settings: Settings) -> Partition:
    """Divide the rows, and check that the settings fit the table and leave something to do."""
    data = settings.data
    rows = partition_rows(table, data, settings.seed)
    if not settings.updates(len(rows.train)):
        raise TwinrunError(
            f"data.drop_last=true drops every row, as {len(rows.train)} training rows do not fill a batch of "
            f"{data.batch_size} on each device. Lower data.batch_size, or set data.drop_last=false."
        )
    if data.class_weight and table.task != "classification":
        raise TwinrunError(
            f"data.class_weight is for classes, and {table.target.name!r} is read as numbers. "
            "Remove it, or set data.task=classification."
        )
    check_cells(table, settings)
    check_weights(table, settings, _copies_of_a_weight(settings))
    return rows


def _copies_of_a_weight(settings: Settings) -> int:
    """Count those in the main memory: the weight, its gradient, and Adam's two averages."""
    is_adam = isinstance(settings.optimizer, OptimizerSettings) and settings.optimizer.name != "sgd"
    return 1 if settings.trainer.accelerator != "cpu" else 4 if is_adam else 2


def make_split(table: Table, settings: Settings) -> Split:
    return encode_split(table, checked_partition(table, settings))


def encode_split(table: Table, rows: Partition) -> Split:
    encoder = Encoder.fit(table, np.sort(rows.train))
    order, cuts = np.concatenate(rows), np.cumsum([len(rows.train), len(rows.val)])
    x, y = encoder.encode(table.features, order), encoder.encode_target(table.target, order)
    train, val, test = map(Examples, np.split(x, cuts), np.split(y, cuts))
    groups = table.groups.values if table.groups and table.clusters is None else table.clusters
    return Split(encoder, rows, train, val, test, groups)
