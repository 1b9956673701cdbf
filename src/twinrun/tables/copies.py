"""Find the rows that must stay on one side of every split, as they are copies of each other.

A model that is scored on copies of its training rows needs only its memory. But equal rows are not always copies: if
the features have few values, rows repeat by chance, as new ones will. So equal rows count as copies only where their
values are too rare to meet twice by chance, and where the table has far more such rows than chance explains.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from twinrun.tables.table import Column

Codes = NDArray[np.intp]  # a number for each row: the same for rows that belong together, and -1 for a row on its own
Chances = NDArray[np.float64]
_RARE = 0.5  # the most twins that a row may expect by chance
_EXCESS = 3  # times as many twins as chance explains


def find_copies(features: Sequence[Column], target: Column) -> Codes:
    columns = [*features, target]
    equal = _equal_rows(columns)
    if equal.max() < 0:
        return equal
    own_codes = np.where(equal < 0, equal.max() + 1 + np.arange(len(equal)), equal)
    _, originals, original_of, counts = np.unique(own_codes, return_index=True, return_inverse=True, return_counts=True)
    at_most, at_least = _chances(columns, originals, counts)
    twins_by_chance = len(equal) * at_most
    surely_rare = twins_by_chance < _RARE
    expected = twins_by_chance[surely_rare].sum()
    if (counts[surely_rare] - 1).sum() <= _EXCESS * (expected + np.sqrt(expected)):
        return np.full_like(equal, -1)
    rare = len(equal) * at_least < _RARE  # the table has copies, so the doubtful ones are taken for such too
    return np.where(rare[original_of], equal, -1)


def clusters_of(ties: Sequence[Codes]) -> Codes:
    """Number the clusters of rows that any of these codes tie together, also by way of other rows."""
    rows = len(ties[0])
    sources = np.concatenate([np.flatnonzero(codes >= 0) for codes in ties])
    targets = np.concatenate([_first_of_its_code(codes) for codes in ties])
    graph = coo_array((np.ones(len(sources)), (sources, targets)), shape=(rows, rows))
    return np.asarray(connected_components(graph, directed=False)[1], np.intp)


def _first_of_its_code(codes: Codes) -> NDArray[np.intp]:
    """For each row that has a code, return the first row with that code."""
    rows = np.flatnonzero(codes >= 0)
    _, first, inverse = np.unique(codes[rows], return_index=True, return_inverse=True)
    return rows[first][inverse]


def _equal_rows(columns: Sequence[Column]) -> Codes:
    """Go column by column, with only the rows that still have a twin. Most tables have none left after a few."""
    equal = np.full(len(columns[0].values), -1, np.intp)
    rows = np.arange(len(equal))
    codes = np.zeros(len(rows), np.intp)
    for column in columns:
        codes = _refined(codes, _codes_of(column.values[rows]))
        has_twin = np.bincount(codes)[codes] > 1
        rows = rows[has_twin]
        codes = codes[has_twin]
        if not len(rows):
            break
    equal[rows] = codes
    return equal


def _chances(
    columns: Sequence[Column], originals: NDArray[np.intp], counts: NDArray[np.intp]
) -> tuple[Chances, Chances]:
    """Return, for each distinct row, the chance that a new row has its values: at most, and at least.

    `counts` says how often each occurs. The columns are taken as independent. But one may follow from others, as an
    area does from two sides. So the higher chance counts only those that part some rows which the others leave tied.
    """
    coded = [(column, _codes_of(column.values[originals])) for column in columns]
    at_most = np.ones(len(originals))
    at_least = np.ones(len(originals))
    so_far = np.zeros(len(originals), np.intp)
    for column, codes in sorted(coded, key=lambda pair: pair[1].max()):
        other_rows = np.bincount(codes, counts)[codes] - counts  # its own copies say nothing about chance
        chance = np.maximum(other_rows / np.maximum(counts.sum() - counts, 1), 1 / _possible_values(column))
        refined = _refined(so_far, codes)
        at_least *= chance
        if refined.max() > so_far.max():
            at_most *= chance
        so_far = refined
    return at_most, at_least


def _possible_values(column: Column) -> float:
    """Count the labels; or the numbers within the column's range, at its finest step."""
    if column.kind == "categorical":
        return max(len(column.labels), 1)
    values = np.unique(column.values[column.present])
    return float(np.ptp(values) / np.diff(values).min() + 1) if len(values) > 1 else 1


def _codes_of(values: NDArray[np.generic]) -> Codes:
    return pd.factorize(values, use_na_sentinel=False)[0]


def _refined(codes: Codes, others: Codes) -> Codes:
    """Number the pairs of two codes."""
    return _codes_of(codes * (others.max() + 1) + others)
