"""Compare two tables, cell by cell."""

import re
from dataclasses import dataclass

import torch

from twinrun.common.text import shortened
from twinrun.errors import listing
from twinrun.stored.clocks import is_time
from twinrun.stored.findings import Verdict, worst
from twinrun.stored.gaps import measure
from twinrun.stored.table_files import NUMBER, Table
from twinrun.stored.wording import counted

_IDENTIFIER = re.compile(r"(.*[_ ])?(id|ID)|.*Id")
_WHOLE = re.compile(r"\s*[-+]?\d+\s*")


@dataclass(frozen=True)
class Finding:
    verdict: Verdict
    sentence: str
    share: float = 1.0  # of the values, roughly, that differ beyond rounding
    aside: str = ""  # what only one side's file holds


def compare_tables(a: Table, b: Table, rounding: float) -> Finding | None:
    """Return None if both hold only times."""
    times = _time_columns(list({**a, **b}))
    names_a = [name for name in a if name not in times]
    names_b = [name for name in b if name not in times]
    if times and not names_a and not names_b:
        return None
    if set(names_a) != set(names_b):
        only_a = listing((repr(name) for name in names_a if name not in b), 3) or "none"
        only_b = listing((repr(name) for name in names_b if name not in a), 3) or "none"
        return Finding("different", f"The first rows name other columns: {only_a} only in A, and {only_b} only in B.")
    findings = [_compare_column(name, a[name], b[name], rounding) for name in names_a]
    verdict = worst(own.verdict for own in findings)
    sentence = "Every cell is equal."
    if verdict != "identical":
        sentence = next(own.sentence for own in findings if own.verdict == verdict)
    if times:
        sentence += f" Times do not count: {listing(times, 3)}."
    return Finding(verdict, sentence, max((own.share for own in findings if own.verdict == verdict), default=1.0))


def _time_columns(names: list[str]) -> list[str]:
    """In a table such as `id,duration`, the time is what was predicted."""
    others = [name for name in names if not is_time(name)]
    if others and all(map(_IDENTIFIER.fullmatch, others)):
        return []
    return [name for name in names if name not in others]


def _compare_column(name: str, a: list[str], b: list[str], rounding: float) -> Finding:
    if len(a) != len(b):
        return Finding("different", f"A has {counted(len(a), 'row')}, and B {len(b):,}.")
    unequal = [row for row in range(len(a)) if a[row] != b[row]]
    if not unequal:
        return Finding("identical", "")
    if exact := [row for row in unequal if _must_be_equal(a[row], b[row])]:
        return Finding("different", _describe(name, a, b, unequal, exact[0]), len(exact) / len(a))
    numbers_a = _numbers(a)
    numbers_b = _numbers(b)
    gap = measure(numbers_a, numbers_b, rounding, computed_in=torch.float32)  # text tells no type
    widest = int((numbers_a - numbers_b)[unequal].abs().nan_to_num(nan=torch.inf).argmax())
    return Finding(gap.verdict, _describe(name, a, b, unequal, unequal[widest]))


def _must_be_equal(a: str, b: str) -> bool:
    are_numbers = NUMBER.fullmatch(a) and NUMBER.fullmatch(b)
    are_whole = _WHOLE.fullmatch(a) and _WHOLE.fullmatch(b)
    return not are_numbers or bool(are_whole)


def _numbers(cells: list[str]) -> torch.Tensor:
    return torch.tensor([float(cell) if NUMBER.fullmatch(cell) else torch.nan for cell in cells], dtype=torch.float64)


def _describe(name: str, a: list[str], b: list[str], unequal: list[int], row: int) -> str:
    return (
        f"Column {name!r} differs in {len(unequal):,} of {counted(len(a), 'row')}. "
        f"In row {row + 1:,}, A has {shortened(a[row], 40)!r} and B {shortened(b[row], 40)!r}."
    )
