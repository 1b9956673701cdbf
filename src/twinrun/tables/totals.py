"""Rows that are no observations: totals, averages, and notes below the table."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from twinrun.errors import listing
from twinrun.tables.cells import clean, is_value, to_number
from twinrun.tables.labels import label_key
from twinrun.tables.sheet import Cells, Hints, Sheet
from twinrun.tables.sums import REPORT_ROWS, find_sums, first_sum

_LAST_ROWS = 20_000  # subtotals are a habit of small sheets, and searching a large one would slow every read
# Names are for what exact sums cannot prove: averages, and totals that are out of date or leave out hidden rows.
_LABEL = re.compile(
    r"(?:(?P<sum>(?:[\w ]+ )?(?:sub-?)?totals?|sum|summe|gesamt)|(?P<mean>mean|average|avg|mittelwert)"
    r"|(?P<median>median)|(?P<other>min|max|minimum|maximum|count|n|sd|std|st(?:d\.? ?)?dev))(?: \(.*\))?[.:]?",
    re.IGNORECASE,
)
_STATISTICS: dict[str, Callable[[NDArray[np.float64]], Any]] = {"sum": np.sum, "mean": np.mean, "median": np.median}


def drop_notes(sheet: Sheet, hints: Hints) -> None:
    def is_note(first: object, *others: Any) -> bool:
        if not (isinstance(first, str) and others and all(map(pd.isna, others))):
            return False
        sentence = ": " in first or len(first.split()) > 3
        return sentence and not is_value(clean(first)) and label_key(first) not in hints.labels

    end = len(sheet.lines)
    while end > 1 and is_note(*(column[end - 1] for column in sheet.columns)):
        end -= 1
    _drop(sheet, list(range(end, len(sheet.lines))), "notes below the table")


def drop_totals(sheet: Sheet, hints: Hints) -> None:
    start = max(0, len(sheet.lines) - _LAST_ROWS)
    numbers = np.column_stack([_numbers(column, start, sheet) for column in sheet.columns])
    start -= bool(start)  # `numbers` then begins with the sum of all earlier rows
    named = _named_summaries(sheet, hints, start, numbers)
    others = np.delete(np.arange(len(numbers)), named)
    found = sorted([*named, *others[find_sums(numbers[others])].tolist()])
    _drop(sheet, [start + row for row in found], "totals and other summaries", "; data.totals=keep keeps them")
    head = np.column_stack([_numbers(column[:REPORT_ROWS], 0, sheet) for column in sheet.columns])
    if (row := first_sum(head)) is not None:
        sheet.suspected_total = int(sheet.lines[row])


def _drop(sheet: Sheet, rows: list[int], what: str, advice: str = "") -> None:
    if rows:
        sheet.notes.append(f"skipped {what} (line {listing(map(str, sheet.lines[rows]), 3)}){advice}")
        sheet.keep(~np.isin(np.arange(len(sheet.lines)), rows))


def _numbers(column: Cells, start: int, sheet: Sheet) -> NDArray[np.float64]:
    """Return the numbers from `start` on, after the sum of the earlier ones if there are any. The rest is NaN."""
    values = np.full(len(column) - start, np.nan)
    if column.dtype.kind in "fiu":
        earlier = np.sum(column[:start], where=~np.isnan(column[:start]), dtype=np.float64)
        return np.append([earlier] * bool(start), column[start:])
    if column.dtype.kind == "O" and not start:
        codes, cells = pd.factorize(column)
        parsed = [to_number(clean(c), sheet.decimal or "point") if isinstance(c, str) else c for c in cells]
        values = np.array([*parsed, None], np.float64)[codes]
    return np.append([np.nan] * bool(start), values)


def _named_summaries(sheet: Sheet, hints: Hints, start: int, numbers: NDArray[np.float64]) -> list[int]:
    """Find summary rows by their label and their numbers. A label alone is not enough, as Total is also a company."""
    labels: dict[int, str] = {}  # row -> statistic
    found = set()
    for column in (column[start:] for column in sheet.columns[:3] if column.dtype.kind == "O"):
        codes, distinct = pd.factorize(column)
        for code, cell in enumerate(distinct):
            label = isinstance(cell, str) and _LABEL.fullmatch(clean(cell))
            if label and label_key(cell) not in hints.labels:
                rows = [row for row in np.flatnonzero(codes == code).tolist() if row > 1]
                labels |= dict.fromkeys(rows, str(label.lastgroup))
                if rows and all(is_value(clean(str(above))) for above in column[: rows[0]][-20:]):
                    found |= set(rows) if label.lastgroup in _STATISTICS else set()  # a word among numbers or dates
    end = len(numbers)
    while end - 1 in labels:
        end -= 1
    for statistic in {labels[row] for row in range(end, len(numbers))} & _STATISTICS.keys():
        rows = sorted(row for row in labels if labels[row] == statistic)
        if all(_agrees(numbers, row, statistic, labels) for row in rows):
            found |= set(rows)
    found |= set(range(min((row for row in found if row >= end), default=len(numbers)), len(numbers)))
    return sorted(found)


def _agrees(numbers: NDArray[np.float64], row: int, statistic: str, labels: dict[int, str]) -> bool:
    """Whether at least half of a row's numbers are that statistic of the rows above it, or of its own group."""
    above = np.array([at for at in range(row) if at not in labels])
    group = above[above > max((at for at in labels if at < above[-1]), default=-1)]
    for rows in (above, group):
        verdicts = []
        for own, values in zip(numbers[row], numbers[rows].T, strict=True):
            if np.isfinite(own) and len(values := values[np.isfinite(values)]):
                expected = _STATISTICS[statistic](values)
                slack = 0.002 * abs(own) if statistic == "sum" else 0.05 * values.std()
                verdicts.append(abs(expected - own) <= slack + 1e-9)
        if 2 * sum(verdicts) >= len(verdicts) > 0:
            return True
    return False
