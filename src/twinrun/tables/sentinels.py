"""Find sentinels: numbers such as -999 or -200 that stand for "no value"."""

import re
from collections.abc import Iterable
from itertools import product, takewhile

import numpy as np
from numpy.typing import NDArray

from twinrun.errors import listing
from twinrun.settings import DataSettings
from twinrun.tables.cells import to_number
from twinrun.tables.refusals import DoubtfulCells
from twinrun.tables.table import Column

_NINES = re.compile(r"-9+(\.9+)?|99+(\.9+)?|-999+\.\d+")
_OTHER_CODES = re.compile(r"-[1-9]\d*|9+[5-8]|77+|88+|1000+|255|32767|65535")  # they count only if they repeat
_MOST_AT_AN_END = 3  # surveys have several, such as 997, 998 and 999
_FEWEST_VALUES = 10  # that a column needs to show that a number other than nines is out of place


def refuse_sentinels(column: Column, settings: DataSettings) -> None:
    """Only the user knows whether such a number is real, and either mistake would spoil the model."""
    numbers = _numbers_of(column)
    real = {to_number(text, "point") for text in settings.not_missing}
    sentinels = find_sentinels(numbers)
    if not (texts := [_spell(number) for number in sentinels if number not in real]):
        return
    others = numbers[~np.isin(numbers, sentinels)]
    raise DoubtfulCells(
        f"The column {column.name!r} has {listing(texts)} in {len(numbers) - len(others):,} of its rows, apart from "
        f"its other values, {others.min():g} to {others.max():g}. That may stand for no value.",
        texts,
    )


def find_sentinels(numbers: NDArray[np.float64]) -> list[float]:
    """Return the numbers at either end that look like a code, and that lie apart from all the others."""
    if not len(numbers):
        return []
    if not any(_looks_like_a_code(end, int((numbers == end).sum())) for end in (numbers.min(), numbers.max())):
        return []  # as most columns do, without being sorted
    values, counts = np.unique(numbers, return_counts=True)
    lowest = _count_codes(zip(values[:_MOST_AT_AN_END], counts, strict=False))
    highest = _count_codes(zip(values[::-1][:_MOST_AT_AN_END], counts[::-1], strict=False))
    # One sentinel would hide another by widening the range, so take away as many as possible first.
    for low, high in product(range(lowest, -1, -1), range(highest, -1, -1)):
        inner = slice(low, len(values) - high)
        others = values[inner]
        outer = np.delete(values, inner).tolist()
        if outer and len(others) > 1 and counts[inner].sum() > 3 and all(_lies_apart(own, others) for own in outer):
            return list(outer)
    return []


def _numbers_of(column: Column) -> NDArray[np.float64]:
    """Return the numbers that are present. Classes may be numbers too."""
    values = column.values[column.present]
    if column.kind == "numeric":
        return values
    numbers = [to_number(label, "point") for label in column.labels]
    if column.kind == "date" or None in numbers:
        return np.empty(0)
    return np.asarray(np.array(numbers)[values])


def _count_codes(from_an_end: Iterable[tuple[float, int]]) -> int:
    return len(list(takewhile(lambda pair: _looks_like_a_code(*pair), from_an_end)))


def _looks_like_a_code(number: float, rows: int) -> bool:
    return _is_nines(number) or (rows > 1 and bool(_OTHER_CODES.fullmatch(_spell(number))))


def _lies_apart(number: float, others: NDArray[np.float64]) -> bool:
    """`others` are distinct, and sorted."""
    distance = max(others[0] - number, number - others[-1])
    span = others[-1] - others[0]
    has_wrong_sign = number < 0 <= others[0]
    if _is_nines(number):
        return bool(has_wrong_sign or distance > span)
    if len(others) < _FEWEST_VALUES:
        return False
    return bool(distance > span or (has_wrong_sign and distance > 10 * np.median(np.diff(others))))


def _is_nines(number: float) -> bool:
    return bool(_NINES.fullmatch(_spell(number)))


def _spell(number: float) -> str:
    return f"{number:.15g}"
