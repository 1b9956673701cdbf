"""The step's operations for the report, folded by module, each with its distance from the other run."""

import math
from dataclasses import dataclass
from itertools import groupby

from twinrun.diagnosis.by_value.explain import Comparison
from twinrun.diagnosis.by_value.matching import Run
from twinrun.recording.records import own_line

_MOST_OPERATIONS = 2000
_DECADES = 8  # that a bar spans, from 1e-8 to 1


@dataclass(frozen=True)
class Row:
    name: str
    where: str
    error: float  # as a share of the value's length. Infinite if A has no value like it
    is_shared: bool

    @property
    def text(self) -> str:
        return "no counterpart" if math.isinf(self.error) else f"{self.error:.1e}" if self.error else "equal"

    @property
    def percent(self) -> float:
        return 0 if math.isinf(self.error) else bar_length(self.error)


@dataclass(frozen=True)
class Group:
    """It is summed up by what it hands on: its last operation."""

    summary: Row
    rows: list[Row]
    is_open: bool


def bar_length(error: float) -> float:
    return round(100 * min(max(1 + math.log10(error or 1e-300) / _DECADES, 0), 1), 1)


def folded(comparison: Comparison) -> list[Group]:
    """Return B's operations on the way to its loss and gradient, or to its results."""
    run, marked = comparison.b, comparison.b.tape.marked
    ends = marked("result") if comparison.of_results else marked("loss") + marked("gradient")
    positions = [
        p for p in sorted(run.ancestors(ends)) if run[p].operation and not (run[p].rearranges or run[p].weight)
    ]
    parting = comparison.parting()
    at = parting.at[1] if parting else -1
    start = max(sum(position < at for position in positions) - _MOST_OPERATIONS // 2, 0)

    def title(position: int) -> str:
        return (run[position].module or own_line(run[position].location)) + " (backward)" * (
            run[position].phase == "backward"
        )

    groups = []
    for name, members in groupby(positions[start : start + _MOST_OPERATIONS], key=title):
        own = list(members)
        rows = [_row(run, position) for position in own]
        last = rows[-1]
        groups.append(Group(Row(name, last.where, last.error, last.is_shared), rows, own[0] <= at <= own[-1]))
    return groups


def _row(run: Run, position: int) -> Row:
    entry = run[position]
    return Row(entry.operation.strip("_"), own_line(entry.location), run.error(position), run.is_shared(position))
