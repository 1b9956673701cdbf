"""Rows that are no observations: totals, averages, and notes below the table."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from twinrun.data.cells import clean, is_value, to_number
from twinrun.data.encoder import label_key
from twinrun.data.sheet import Hints, Sheet
from twinrun.errors import listing

_LAST_ROWS = 20_000  # subtotals are a habit of small sheets, and searching a large one would slow every read
_LABEL = re.compile(
    r"(?:(?P<sum>(?:[\w ]+ )?(?:sub-?)?totals?|sum|summe|gesamt)|(?P<mean>mean|average|avg|mittelwert)"
    r"|(?P<median>median)|(?P<other>min|max|minimum|maximum|count|n|sd|std|st(?:d\.? ?)?dev))(?: \(.*\))?[.:]?",
    re.IGNORECASE,
)
_STATISTICS: dict[str, Callable[[NDArray[np.float64]], Any]] = {"sum": np.sum, "mean": np.mean, "median": np.median}


def drop_summaries(sheet: Sheet, hints: Hints) -> None:
    rows = _Rows(sheet, hints, np.ones(len(sheet.lines), bool))
    end = len(sheet.lines)
    while end > 1 and rows.is_note(end - 1):
        end -= 1
    rows.ordinary[end:] = False
    if end < len(sheet.lines):
        sheet.notes.append(f"skipped notes below the table (line {listing(map(str, sheet.lines[end:]), 3)})")

    found: list[int] = []
    for row, (column, statistic) in sorted(rows.labelled().items()):
        if 1 < row < end and (row - 1 in found[-1:] or rows.is_summary(row, column, statistic, found)):
            found.append(row)
            rows.ordinary[row] = False
    if end - 1 not in found and rows.holds_sums(end - 1):
        found.append(end - 1)
        rows.ordinary[end - 1] = False
    if found:
        sheet.notes.append(f"skipped totals and other summaries (line {listing(map(str, sheet.lines[found]), 3)})")
    sheet.keep(rows.ordinary)


@dataclass
class _Rows:
    sheet: Sheet
    hints: Hints
    ordinary: NDArray[np.bool_]

    def labelled(self) -> dict[int, tuple[int, str]]:
        """Map each row that is labelled like a summary to the label's column and statistic."""
        found: dict[int, tuple[int, str]] = {}
        start = max(0, len(self.ordinary) - _LAST_ROWS)
        for index, column in enumerate(self.sheet.columns[:3]):
            if column.dtype.kind == "O":
                codes, distinct = pd.factorize(column[start:])
                for code, cell in enumerate(distinct):
                    label = isinstance(cell, str) and _LABEL.fullmatch(clean(cell))
                    if label and label_key(cell) not in self.hints.labels:
                        rows = np.flatnonzero(codes == code) + start
                        if len(rows) <= max(1, len(codes) / 4):  # else it is a category
                            found |= dict.fromkeys(rows.tolist(), (index, str(label.lastgroup)))
        return found

    def is_summary(self, row: int, label_column: int, statistic: str, earlier: list[int]) -> bool:
        """A label is not enough, as Total is a company and Max a name. The row's shape or numbers must agree."""
        if statistic not in _STATISTICS:
            return False
        above = np.flatnonzero(self.ordinary[:row])
        if any(pd.isna(column[row]) and not pd.isna(column[above]).any() for column in self.sheet.columns):
            return True
        if all(is_value(clean(str(cell))) for cell in self.sheet.columns[label_column][above[-20:]]):
            return True
        since_last = above[above > max(earlier, default=-1)]
        return any(
            len(values := numbers[rows][np.isfinite(numbers[rows])]) > 1
            and np.ptp(values) > 0
            and np.isclose(_STATISTICS[statistic](values), numbers[row], rtol=0.002, atol=0.005)
            for numbers in self._numbers
            for rows in (above, since_last)
        )

    def holds_sums(self, row: int) -> bool:
        """Whether a row with no label holds the sums of two columns, or of one and nothing else."""
        filled = [column for column in self.sheet.columns if not pd.isna(column[row])]
        rows = slice(None) if self.ordinary[:row].all() else self.ordinary[:row]
        sums = sum(
            np.isclose(_sum(column[:row][rows]), column[row], rtol=1e-6, atol=0)
            for column in filled
            if column.dtype.kind in "fi" and column[row] and np.count_nonzero(column[:1000]) > 5
        )
        return bool(sums >= 2 or sums == len(filled) == 1 < len(self.sheet.columns))

    def is_note(self, row: int) -> bool:
        """Whether a row holds one sentence and nothing else."""
        first, *others = (column[row] for column in self.sheet.columns)
        if not (isinstance(first, str) and others and all(map(pd.isna, others))):
            return False
        sentence = ": " in first or len(first.split()) > 3
        return sentence and not is_value(clean(first)) and label_key(first) not in self.hints.labels

    @cached_property
    def _numbers(self) -> list[NDArray[np.float64]]:
        decimal = self.sheet.decimal or "point"
        return [
            np.array([to_number(clean(c), decimal) if isinstance(c, str) else c for c in column], np.float64)
            if column.dtype.kind == "O"
            else column.astype(np.float64)
            for column in self.sheet.columns
            if column.dtype.kind in "fiuO"
        ]


def _sum(values: NDArray[Any]) -> float:
    total = float(values.sum())
    return float(np.nansum(values)) if np.isnan(total) else total  # nansum copies
