"""Which rows train, which validate, and which are kept for one last score."""

import math
import threading
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from twinrun.errors import TwinrunError
from twinrun.settings import DataSettings
from twinrun.tables.table import Table

Indices = NDArray[np.intp]
_local = threading.local()


class Partition(NamedTuple):
    train: Indices
    val: Indices
    test: Indices


def partition_rows(table: Table, settings: DataSettings, seed: int) -> Partition:
    """The test rows are set aside first, so they do not depend on `train_size`."""
    rest, test = np.arange(table.rows), np.arange(0)
    if settings.test_size:
        kept = table.rows - math.ceil(round(settings.test_size * table.rows, 6))
        rest, test = _divide(table, settings, rest, kept, seed, "test_size")
    train, val = _divide(table, settings, rest, math.floor(settings.train_size * len(rest)), seed, "train_size")
    return Partition(train, val, test)


def rolling_partition(table: Table, settings: DataSettings, fold: int) -> Partition:
    """Divide the rows as they stood at an earlier time: each fold leaves out another tenth of the newest."""
    assert table.times is not None
    times = table.times.values
    end = max(np.quantile(times, 1 - fold / 10, method="higher"), np.unique(times)[1])  # a split needs two times
    rows = np.flatnonzero(times <= end)
    train, val = _divide(table, settings, rows, math.floor(settings.train_size * len(rows)), 0, "train_size")
    return Partition(train, val, rows[:0])


def _divide(
    table: Table, settings: DataSettings, rows: Indices, size: int, seed: int, share: str
) -> tuple[Indices, Indices]:
    """Return about `size` of the rows, and the others. `share` names the setting from which the size came."""
    if not 0 < size < len(rows):
        raise TwinrunError(
            f"data.{share}={getattr(settings, share)} of {len(rows)} rows leaves none to train or to score on. "
            "Choose a value nearer to 0.5."
        )
    if table.times:
        return _between_values(table.times.values[rows], settings, rows, size, seed)
    if table.groups:
        groups = table.groups.values if table.clusters is None else table.clusters
        return _between_values(groups[rows], settings, rows, size, seed)
    if table.clusters is not None:
        classes = table.target.values[rows] if table.task == "classification" else np.zeros(len(rows), np.int32)
        return _by_clusters(table.clusters[rows], classes, rows, size, seed)
    if table.task == "classification":
        return _stratified(table.target.values[rows], rows, size, seed)
    return _at_random(rows, size, seed)


def _at_random(rows: Indices, size: int, seed: int) -> tuple[Indices, Indices]:
    """scikit-learn's `train_test_split`, without its checks, which take as long as the kernel's whole training."""
    order = rows[_generator(seed).permutation(len(rows))]
    return order[-size:], order[:-size]


def _stratified(classes: NDArray[np.int32], rows: Indices, size: int, seed: int) -> tuple[Indices, Indices]:
    """A class's only row goes to training, so that the other classes can still be stratified."""
    from sklearn.model_selection import train_test_split

    counts = np.bincount(classes)
    alone = counts[classes] == 1
    wanted = size - int(alone.sum())
    if not 0 < (counts > 1).sum() <= min(wanted, len(rows) - size):
        return _at_random(rows, size, seed)
    first, second = train_test_split(rows[~alone], train_size=wanted, random_state=seed, stratify=classes[~alone])
    return np.concatenate([first, rows[alone]]), second


def _by_clusters(
    clusters: Indices, classes: NDArray[np.int32], rows: Indices, size: int, seed: int
) -> tuple[Indices, Indices]:
    """Split at random and stratified, with each cluster whole.

    It meets `size` exactly wherever the clusters allow, as the fast engines train only seeds of one size together.
    """
    generator = _generator(seed)
    _, first_rows, cluster_of, sizes = np.unique(clusters, return_index=True, return_inverse=True, return_counts=True)
    order = _evenly_shuffled(classes[first_rows], sizes, generator)
    taken = np.zeros(len(sizes), np.bool_)
    room = size
    while len(order := order[sizes[order] <= room]):
        fitting = order[sizes[order].cumsum() <= room]
        taken[fitting] = True
        room -= int(sizes[fitting].sum())
        order = order[len(fitting) :]
    if not taken.any():
        raise TwinrunError(
            "The rows are copies of too few different ones to give training, validation and any test rows their own. "
            "Add rows, or set data.copies=anywhere."
        )
    shuffled = generator.permutation(len(rows))
    is_first = taken[cluster_of[shuffled]]
    return rows[shuffled[is_first]], rows[shuffled[~is_first]]


def _evenly_shuffled(classes: NDArray[np.int32], sizes: Indices, generator: np.random.RandomState) -> Indices:
    """Return the clusters in a random order, in which each class's rows are spread evenly from first to last."""
    order = generator.permutation(len(sizes))
    positions = np.empty(len(order))
    for label in np.unique(classes):
        own = classes[order] == label
        own_sizes = sizes[order[own]]
        positions[own] = (own_sizes.cumsum() - own_sizes / 2) / own_sizes.sum()
    return order[np.argsort(positions, kind="stable")]


def _between_values(
    values: NDArray[np.generic], settings: DataSettings, rows: Indices, size: int, seed: int
) -> tuple[Indices, Indices]:
    """Sort the rows by time, or by shuffled group, and cut near `size` without parting equal values."""
    distinct, places = np.unique(values, return_inverse=True)
    if len(distinct) < 2:
        setting, column = ("data.order_by", settings.order_by) if settings.order_by else ("data.group", settings.group)
        raise TwinrunError(
            f"{column!r} has too few different values to give training, validation and any test rows their own. "
            f"Choose another {setting}, or lower data.test_size."
        )
    if not settings.order_by:
        places = _generator(seed).permutation(len(distinct))[places]
    cuts = np.bincount(places).cumsum()[:-1]
    cut = cuts[np.abs(cuts - size).argmin()]
    order = rows[np.argsort(places, kind="stable")]
    return order[:cut], order[cut:]


def _generator(seed: int) -> np.random.RandomState:
    """Return this thread's RandomState, reseeded, which is many times as quick as making a new one."""
    if not hasattr(_local, "generator"):
        _local.generator = np.random.RandomState()
    generator: np.random.RandomState = _local.generator
    generator.seed(seed)
    return generator
