"""Warnings about a table that reads well but would give a misleading score."""

import re

import numpy as np
from numpy.typing import NDArray

from twinrun.errors import list_setting, listing
from twinrun.tables.table import Column, Table

_SAMPLE = 5000
_LEAK = 0.99  # the share of the target that one column must explain
_NAMES_A_TIME = re.compile(r"(?i:(.*[\s_.-])?(year|yr|time|timestamp))")
_NAMES_A_GROUP = re.compile(r"(?i:(.*[\s_.-])?(id|group|subject|patient|user|customer|site))|.*[a-z](Id|ID)")


def find_warnings(features: list[Column], target: Column, missing: tuple[str, ...]) -> list[str]:
    codes = {column.name: code for column in (target, *features) if (code := _code_for_missing(column))}
    setting = list_setting("data.missing", *missing, *dict.fromkeys(codes.values()))
    places = listing((f"{code} in {name!r}" for name, code in codes.items()), 3)
    warnings = [f"{places} is far from the other values; if it means no value, set {setting}"] if codes else []
    if target.labels:
        counts = np.bincount(target.values)
        if alone := [repr(label) for label, count in zip(target.labels, counts, strict=True) if count == 1]:
            warnings.append(f"only one row has the class {listing(alone)}: a typo? It cannot be both learnt and scored")

    rows = np.arange(0, len(target.values), max(1, len(target.values) // _SAMPLE))
    leaks = [column.name for column in features if _explains(column, target, rows) > _LEAK]
    warnings += [
        f"{name!r} all but equals the target; if it is not known beforehand, add it to data.ignore" for name in leaks
    ]
    if not leaks and not target.labels and (parts := _adds_up_to(features, target, rows)):
        warnings.append(
            f"the target follows exactly from {listing(map(repr, parts))}; "
            "if they are not known beforehand, add them to data.ignore"
        )
    return warnings


def split_hints(table: Table) -> dict[str, str]:
    """Return data.group and data.order_by, each with a column which suggests that the rows are not independent."""
    hints: dict[str, str] = {}
    for column in () if table.groups or table.times else table.features:
        if column.kind == "date" or (column.kind == "numeric" and _NAMES_A_TIME.fullmatch(column.name)):
            hints.setdefault("data.order_by", column.name)
        elif _could_be_groups(column):
            hints.setdefault("data.group", column.name)
    return hints


def _code_for_missing(column: Column) -> str | None:
    """Return a number of nines, such as -99.99 or 9999, that lies apart from all the column's other values."""
    if column.kind != "numeric":
        return next((label for label in column.labels if re.fullmatch(r"-99+|9999+", label)), None)
    for end in (np.fmin.reduce(column.values), np.fmax.reduce(column.values)):
        if re.fullmatch(r"-9+(\.9+)?|99+(\.9+)?", code := f"{end:.15g}"):
            others = column.values[column.present & (column.values != end)]
            if len(others) > 3 and (end < 0 <= others.min() or np.abs(others - end).min() > np.ptp(others) > 0):
                return code
    return None


def _could_be_groups(column: Column) -> bool:
    names_things = len(column.labels) >= 20 or _NAMES_A_GROUP.fullmatch(column.name)
    return bool(names_things) and 5 <= len(np.unique(column.values)) <= len(column.values) / 2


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
