"""Follow two runs' shadows from step to step, and find the step at which they leap apart.

Shadows that are never reset make a training in float64 beside each run. Those of the same mathematics stay within a few
last digits of each other, and training magnifies that only slowly. A change opens the gap by many orders at once. Such
a leap only makes a step a suspect, since a script may also branch on its own values, which drift. A tape then decides.
"""

import math
from dataclasses import dataclass

from twinrun.diagnosis import tolerances
from twinrun.recording.tape import READS

Sums = dict[str, float]  # of one step's shadows: by role, or by the text of a line that takes a result out of torch
_OF_TRAINING = ("loss", "gradient", "kept", "updated")
_LEAST_GROWTH = 1e-5  # of the weights' squares. The difference of two such sums has no digits to spare below that
_COMPARABLE = 1e-4  # one run may scale its loss, or keep more tensors. Such a sum differs from the start


@dataclass(frozen=True)
class Screened:
    steps: int  # that agree, from the first on
    blind_spot: float  # a leap smaller than this would have been missed
    leaps: tuple[str, ...] = ()  # the sums that leap at the next step


def screen(a: list[Sums], b: list[Sums], steps: int, limit: float) -> Screened:
    """After `steps` comes what follows training. `limit` is the records' own, past which the shadows add nothing."""
    count = min(len(a), len(b), steps)
    if not count:
        return Screened(steps=0, blind_spot=0.0)
    names = [name for name in _OF_TRAINING if name == "updated" or _gap(a[0], b[0], name) < _COMPARABLE]
    gaps = {name: _gaps(a[:count], b[:count], name) for name in names}
    widest = max(own[0] for own in gaps.values())
    for step in range(1, count):
        if tolerances.LEAP * widest > limit:
            return Screened(steps=step, blind_spot=limit)
        if leaps := tuple(name for name in names if gaps[name][step] > _threshold(widest)):
            return Screened(steps=step, blind_spot=_blind_spot(widest), leaps=leaps)
        widest = max(widest, *(own[step] for own in gaps.values()))
    has_end = min(len(a), len(b)) > steps
    if has_end and any(
        _gap(a[steps], b[steps], line) > _threshold(widest) for line in _single_reads(a[steps], b[steps])
    ):
        return Screened(steps=count, blind_spot=_blind_spot(widest), leaps=("result",))
    return Screened(steps=count, blind_spot=_blind_spot(widest))


def _threshold(widest: float) -> float:
    return max(tolerances.LEAP * widest, tolerances.limit(tolerances.DOUBLE))


def _blind_spot(widest: float) -> float:
    return _threshold(widest) if widest > tolerances.EXACT else 0.0


def _gaps(a: list[Sums], b: list[Sums], name: str) -> list[float]:
    """A sum is measured against the largest so far, as near a minimum it is a small difference of large terms."""
    series = [[sums.get(name, 0.0) for sums in side] for side in (a, b)]
    largest = 0.0
    if name == "updated":  # it is the update that counts, and not the weights
        largest = _LEAST_GROWTH * series[0][0]
        series = [[now - before for before, now in zip([own[0], *own], own, strict=False)] for own in series]
    gaps = []
    for first, second in zip(*series, strict=True):
        if math.isfinite(first) and math.isfinite(second):
            largest = max(largest, abs(first), abs(second))
            gaps.append(abs(first - second) / (largest or 1))
        else:
            gaps.append(math.inf if math.isfinite(first) or math.isfinite(second) else 0.0)
    return gaps


def _gap(a: Sums, b: Sums, name: str) -> float:
    first, second = a.get(name, 0.0), b.get(name, 0.0)
    return abs(first - second) / (max(abs(first), abs(second)) or 1)


def _single_reads(a: Sums, b: Sums) -> list[str]:
    """Return the lines that give out one result in both runs. Several may only be other batches of the same."""
    return [line for line in a if a.get(READS + line) == b.get(READS + line) == 1]
