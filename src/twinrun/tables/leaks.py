"""Find columns that give the target away.

A column that was computed from the target agrees with it exactly, which no measurement does. That can be proved, and
such a column is left out. One that merely comes close could as well be a good predictor, and gets a warning.
"""

import numpy as np
from numpy.typing import NDArray

from twinrun.errors import listing
from twinrun.tables.table import Column

Numbers = NDArray[np.float64]
_SAMPLE = 5000  # rows
_CLOSE = 0.99  # the share of the target that one column must explain
_SLIPS = 0.01  # the share of rows that may have been corrected since the column was computed
_FEWEST_VALUES = 20  # that rule out chance, if two columns have them in the same order
_FEWEST_NATS = 20  # the same for the information in two columns that pair their values off
_FEWEST_ROWS_TIMES_CUTS = 200  # the same for bands, as groups of a few rows may just happen not to overlap


def is_disguised_target(column: Column, target: Column) -> bool:
    """Whether the column is the target in other words, on another scale, or cut into bands."""
    rows = _sample(target)
    present = column.present[rows]
    if _pairs_off(present, target.values[rows]):  # as a date of cancellation is there if the customer has left
        return True
    x = column.values[rows][present]
    y = target.values[rows][present]
    if column.kind == "date" or 2 * len(x) < len(rows):
        return False
    if _pairs_off(x, y):
        return True
    if target.kind == "categorical":
        return False  # classes that a number separates are what one hopes for
    if column.kind == "categorical":
        means = np.bincount(x, y) / np.bincount(x).clip(min=1)
        return _is_in_bands(means[x], y)
    return any(_is_rescaled(own, y) or _is_in_bands(own, y) for own in (x, -x))


def leak_warnings(features: list[Column], target: Column, disguised: list[str]) -> list[str]:
    """`disguised` names the features that are the target in disguise, and are used nevertheless."""
    rows = _sample(target)
    close = [own.name for own in features if own.name in disguised or _explains(own, target, rows) > _CLOSE]
    if close:
        return [
            f"{name!r} all but equals the target; if it is not known beforehand, add it to data.ignore"
            for name in close
        ]
    if not target.labels and (parts := _adds_up_to(features, target, rows)):
        return [
            f"the target follows exactly from {listing(map(repr, parts))}; "
            "if they are not known beforehand, add them to data.ignore"
        ]
    return []


def _sample(target: Column) -> NDArray[np.intp]:
    """Choose rows at random, as every nth one could fall in step with the table's own order."""
    rows = len(target.values)
    return np.sort(np.random.default_rng(0).choice(rows, min(rows, _SAMPLE), replace=False))


def _pairs_off(x: NDArray[np.generic], y: NDArray[np.generic]) -> bool:
    """Whether each value of one always comes with the same value of the other, as a class's name and number do."""
    x_values, x_codes = np.unique(x, return_inverse=True)
    y_values, y_codes = np.unique(y, return_inverse=True)
    if not 1 < len(x_values) == len(y_values) <= len(y) / 5:
        return False
    together = np.zeros((len(x_values), len(y_values)))
    np.add.at(together, (x_codes, y_codes), 1)
    counts = together.sum(axis=0)
    information = -(counts * np.log(counts / len(y))).sum()
    slips = len(y) - min(together.max(axis=0).sum(), together.max(axis=1).sum())
    return bool(information > _FEWEST_NATS and slips <= _SLIPS * (len(y) - counts.max()))


def _is_rescaled(x: Numbers, y: Numbers) -> bool:
    """Whether x puts the rows in the same order as y does, as a logarithm, a rank or another unit would."""
    x_steps, y_steps = _steps(x, y)
    rises = ((x_steps > 0) & (y_steps > 0)).sum()
    falls = (x_steps < 0).sum()
    if rises < _FEWEST_VALUES or falls > _SLIPS * rises or 2 * rises < (y_steps > 0).sum():
        return False
    # In a table that is sorted by them, any two things that grow over time agree in order. Then ask for a formula.
    is_sorted = (np.diff(y) >= 0).all() or (np.diff(y) <= 0).all()
    return not is_sorted or any(_is_linear(u, v) for u in _scales(x) for v in _scales(y))


def _is_in_bands(x: Numbers, y: Numbers) -> bool:
    """Whether x cuts y into ranges that touch. Groups that really differ would overlap, or leave room between."""
    x_steps, y_steps = _steps(x, y)
    at_cuts = y_steps[x_steps > 0]
    within_bands = y_steps[(x_steps == 0) & (y_steps > 0)]
    if (x_steps < 0).any() or len(within_bands) <= len(at_cuts) or len(y) * len(at_cuts) < _FEWEST_ROWS_TIMES_CUTS:
        return False
    return bool(np.median(at_cuts) <= 10 * np.median(within_bands))


def _steps(x: Numbers, y: Numbers) -> tuple[Numbers, Numbers]:
    """Return the changes from one row to the next, with the rows sorted by y, and then by x."""
    order = np.lexsort((x, y))
    return np.diff(x[order]), np.diff(y[order])


def _scales(numbers: Numbers) -> list[Numbers]:
    sizes = np.abs(numbers)
    return [numbers, np.log1p(sizes), np.log(sizes.clip(min=1e-300))]


def _is_linear(x: Numbers, y: Numbers) -> bool:
    with np.errstate(all="ignore"):
        return bool(np.corrcoef(x, y)[0, 1] ** 2 > 1 - 1e-5)


def _explains(column: Column, target: Column, rows: NDArray[np.intp]) -> float:
    rows = rows[column.present[rows]]
    x, y = column.values[rows], target.values[rows]
    if len(rows) < 10 or not np.ptp(x) or not np.ptp(y):
        return 0
    if column.kind != "categorical" and not target.labels:
        return float(np.corrcoef(x, y)[0, 1] ** 2)
    _, groups, sizes = np.unique(x, return_inverse=True, return_counts=True)
    if not target.labels:
        means = np.bincount(groups, y) / sizes
        return float(1 - np.var(y - means[groups]) / np.var(y)) if len(sizes) < len(rows) / 5 else 0
    if len(sizes) > 2 * len(target.labels):
        return 0
    together = np.zeros((len(sizes), len(target.labels)))
    np.add.at(together, (groups, y), 1)
    majority = together.sum(axis=0).max()
    return float((together.max(axis=1).sum() - majority) / (len(rows) - majority))


def _adds_up_to(features: list[Column], target: Column, rows: NDArray[np.intp]) -> list[str]:
    """Return the numeric columns of which the target is a weighted sum, if there are such."""
    numeric = [c for c in features if c.kind == "numeric" and np.ptp(c.values[rows]) > 0]  # NaN fails this too
    if not 1 < len(numeric) < min(200, len(rows) / 3):
        return []
    table = np.column_stack([column.values[rows] for column in (*numeric, target)])
    table = (table - table.mean(axis=0)) / np.maximum(table.std(axis=0), 1e-300)
    weights = np.linalg.lstsq(table[:, :-1], table[:, -1])[0]
    if np.std(table[:, :-1] @ weights - table[:, -1]) > 1e-4:
        return []
    return [column.name for column, weight in zip(numeric, weights, strict=True) if abs(weight) > 1e-3]
