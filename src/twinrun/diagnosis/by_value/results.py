"""Pair the results of two runs: the tensors that they print, save, or turn into Python or NumPy values."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import islice

import numpy as np

from twinrun.diagnosis.by_value.equality import are_unlike, have_unlike_numbers, row_width
from twinrun.diagnosis.by_value.matching import Both, Run, distance, gap
from twinrun.recording.records import THROUGH
from twinrun.recording.tape import Array, Entry

_MOST_UNMATCHED = 100  # of one series. The first show the fault


def are_identical(a: Run, b: Run) -> bool:
    """Whether the results agree bit for bit. One run may give out more, by calls that the other does not make."""
    first, second = ([[run[p].checksum for p in series] for series in _by_call(run).values()] for run in (a, b))
    return all(series in second for series in first) or all(series in first for series in second)


def unmatched_results(a: Run, b: Run) -> list[Both]:
    """Return the results that may differ, each with the other run's that is likeliest to stand for it."""
    first, second = _unmatched(a), _unmatched(b)
    for run, own, others in ((a, first, second), (b, second, first)):
        if own and not others:
            # One run has more. That is a difference only in a series, such as a loop's, whose other results both have.
            own[:] = [p for series in _by_call(run).values() if set(series) - set(own) for p in series if p in own]
            others += run.other.tape.marked("result")[-1:]
    # A result that the other run computes without giving it out tells the least.
    first, second = (sorted(own, key=run.is_shared) for run, own in ((a, first), (b, second)))
    pairs = []
    for y in second if first else ():
        x = next((x for x in first if a[x].size == b[y].size), first[0])
        pairs.append((x, y))
        first = [other for other in first if other != x] or first
    return pairs


def widest_gap(a: Run, b: Run, pairs: list[Both]) -> float:
    return max((distance(a[x], b[y]) for x, y in pairs), default=0.0)


def spell_result(entry: Entry) -> str:
    if entry.size == 1 and entry.values is not None:
        return f"{entry.values[0]:.6g}"
    return f"a tensor of shape {entry.shape} and length {entry.length:.6g}"


def _unmatched(run: Run) -> list[int]:
    """A result is matched by one of the other run's, or together with its whole series, as batches by their rows."""
    given_out = set(run.other.tape.marked("result"))
    others = list(_by_call(run.other).values())
    wholes = [whole for series in others if (whole := _joined(run.other, series)) is not None]
    found: list[int] = []
    for series in _by_call(run).values():
        if _steers_a_library(run, series) or any(_is_whole_series(run, series, whole) for whole in wholes):
            continue
        found += islice(_unmatched_in(run, series, others, given_out), _MOST_UNMATCHED)
    return sorted(found)


def _unmatched_in(run: Run, series: list[int], others: list[list[int]], given_out: set[int]) -> Iterator[int]:
    """A series must come in the same order. Most often another has its results at the very same places."""
    alike = next((other for other in others if _matches(run, series[0], other[0])), [])
    last = -1
    for place, position in enumerate(series):
        if place < len(alike) and alike[place] > last and _matches(run, position, alike[place]):
            last = alike[place]
            continue
        twins = (twin for twin in run.twins(position) if twin in given_out and twin > last)
        match = next((twin for twin in twins if _matches(run, position, twin)), None)
        if match is None:
            yield position
        else:
            last = match


def _steers_a_library(run: Run, series: list[int]) -> bool:
    """A library takes single numbers out to choose its way, as `generate` does. They count if both runs take them."""
    line = run[series[0]].location.partition(THROUGH)[2]
    if not line or any(run[position].size > 1 for position in series):
        return False
    return not any(location.endswith(line) for location, _ in _by_call(run.other))


def _matches(run: Run, position: int, twin: int) -> bool:
    own = run[position]
    other = run.other[twin]
    if own.size != other.size:
        return False
    if (own.checksum, own.sums) == (other.checksum, other.sums):
        return True
    return distance(own, other) <= _allowed(run, position) and not are_unlike(own, other, run.limit(position))


def _is_whole_series(run: Run, series: list[int], others: Array) -> bool:
    own = _joined(run, series)
    if own is None or gap(own, others) > _allowed(run, series[-1]):
        return False
    return not have_unlike_numbers(own, others, row_width(run[series[0]]), run.limit(series[-1]))


def _allowed(run: Run, position: int) -> float:
    return run.floor(position) if run.blur is None else max(run.floor(position), run.limit(position))


def _by_call(run: Run) -> dict[tuple[str, int], list[int]]:
    """Return the series of results that each call gives out."""
    found = defaultdict(list)
    for position in run.tape.marked("result"):
        found[run[position].location, run[position].site].append(position)
    return found


def _joined(run: Run, positions: list[int]) -> Array | None:
    parts = [values for p in positions if run[p].is_whole and (values := run[p].values) is not None]
    return np.concatenate(parts) if len(parts) == len(positions) else None
