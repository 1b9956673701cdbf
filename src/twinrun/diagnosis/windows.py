"""Find the stretch in which two long runs that never train part, from a few sums of each of their moments."""

import math
from collections import defaultdict

from twinrun.diagnosis import tolerances
from twinrun.recording.tape import Moment

Window = tuple[int, int]  # how many moments come before it, and how many up to its end
_LEAD = 2  # the window begins so many moments of a series early, as a call may spoil a cache for the next


def windows_of(a: list[Moment], b: list[Moment]) -> tuple[Window, Window] | None:
    """A series of B's goes with the first of A's that begins alike. Return the earliest place at which two part."""
    found = []
    coarsest = max((tolerances.EPSILON.get(moment.dtype, 0.0) for moment in (*a, *b)), default=0.0)
    of_a = _series(a)
    for second in _series(b):
        first = next((own for own in of_a if _are_alike(a[own[0]], b[second[0]], coarsest)), [])
        pairs = enumerate(zip(first, second, strict=False))
        if place := next((place for place, (x, y) in pairs if not _are_alike(a[x], b[y], coarsest)), 0):
            found.append((_window(first, place), _window(second, place)))
    return min(found, key=lambda windows: windows[1][1], default=None)


def _series(moments: list[Moment]) -> list[list[int]]:
    numbers = defaultdict(list)
    for number, moment in enumerate(moments):
        numbers[moment.series].append(number)
    return list(numbers.values())


def _window(series: list[int], place: int) -> Window:
    start = series[place - _LEAD] + 1 if place >= _LEAD else 0
    return start, series[place] + 1


def _are_alike(first: Moment, second: Moment, coarsest: float) -> bool:
    limit = tolerances.limit(coarsest if first.dtype in tolerances.EPSILON else tolerances.DOUBLE)
    if first.size != second.size:
        return math.isclose(first.last_row, second.last_row, rel_tol=limit)
    has_moved = abs(first.projection - second.projection) > tolerances.PROJECTION * limit * first.length
    return math.isclose(first.length, second.length, rel_tol=limit) and not has_moved
