"""Find the step at which two curves part."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from twinrun.stored.findings import Verdict
from twinrun.stored.gaps import SINGLE_LIMIT, last_digit
from twinrun.stored.logs import Curve

Floats = NDArray[np.float64]

_LEAP = 100  # rounding errors grow step by step. A gap that widens so many times at once is something else


@dataclass(frozen=True, kw_only=True)
class Parting:
    verdict: Verdict
    step: int | None
    agrees_until: int | None
    values: tuple[float | None, float | None]
    max_rel: float
    points: int  # that were compared
    drifts: bool  # the gap grew out of gaps within rounding, and did not leap
    by_means: bool


def find_parting(a: Curve, b: Curve) -> Parting | None:
    """Return None if the curves have no step in common."""
    in_a, in_b = _shared_points(a, b)
    if not len(in_a):
        return None
    steps = a.steps[in_a]
    found = _compare(steps, a.values[in_a], b.values[in_b])
    same_intervals = np.array_equal(np.unique(a.steps[: in_a[-1]]), np.unique(b.steps[: in_b[-1]]))
    if found.step is None or same_intervals:
        return found
    # The Trainer logs the mean loss since its last record. At other intervals, equal runs then log other values.
    steps = np.unique(steps)
    printing = (_unit(a.values) + _unit(b.values)) / 2
    of_means = _compare(steps, _means(a, steps), _means(b, steps), slack=printing, by_means=True)
    if of_means.step is None or of_means.step > found.step:
        return of_means
    return found


def step_past_end(short: Curve, long: Curve, is_cut_short: bool) -> int | None:
    """Return the first step of `long` by which `short` would have logged again, if its run had gone on."""
    intervals = np.diff(short.steps) if len(short.steps) > 1 else short.steps
    interval = max(int(intervals.max()), 1)
    due = short.steps[-1] + interval
    if is_cut_short:  # then it did log again
        due += interval
    later = long.steps[long.steps >= due]
    return int(later[0]) if len(later) else None


def _shared_points(a: Curve, b: Curve) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return the indices of the pairs. A step's points are paired from the last back, as a restart's count."""
    places_from_last = a.steps.searchsorted(a.steps, side="right") - np.arange(len(a.steps))
    in_b = b.steps.searchsorted(a.steps, side="right") - places_from_last
    exists = in_b >= b.steps.searchsorted(a.steps, side="left")
    return np.flatnonzero(exists), in_b[exists]


def _means(curve: Curve, ends: NDArray[np.int64]) -> Floats:
    """Return the mean of the curve's points up to each of the steps, since the one before."""
    is_last_of_step = np.append(np.diff(curve.steps) != 0, True)
    kept = is_last_of_step & (curve.steps <= ends[-1])
    windows = ends.searchsorted(curve.steps[kept])
    return np.asarray(np.bincount(windows, weights=curve.values[kept]) / np.bincount(windows), dtype=np.float64)


def _unit(values: Floats) -> float:
    """The last decimal of a curve that was rounded for logging. Round numbers, such as rates, are exact as they are."""
    unit = float(last_digit(torch.from_numpy(values).nan_to_num(0.0, 0.0, 0.0).reshape(-1, 1)))
    has_many_digits = unit < 1e-3 * np.median(np.abs(values)) and unit < 1
    return unit if has_many_digits else 0.0


def _compare(steps: NDArray[np.int64], a: Floats, b: Floats, slack: float = 0.0, by_means: bool = False) -> Parting:
    unequal = (a != b) & ~(np.isnan(a) & np.isnan(b))
    both_finite = np.isfinite(a) & np.isfinite(b)
    finite_a = np.where(both_finite, a, 0.0)
    finite_b = np.where(both_finite, b, 0.0)
    gap = np.abs(finite_a - finite_b)
    size = np.maximum(np.abs(finite_a), np.abs(finite_b))
    are_counts = not (finite_a % 1).any() and not (finite_b % 1).any()
    beyond = unequal & (are_counts | ~both_finite | (gap > SINGLE_LIMIT * size + slack))

    verdict: Verdict = "rounding" if unequal.any() else "identical"
    step = None
    drifts = False
    agreed = steps
    values: tuple[float | None, float | None] = (None, None)
    if beyond.any():
        first = beyond.argmax()
        verdict = "different"
        step = int(steps[first])
        agreed = steps[steps < step]
        values = (float(a[first]), float(b[first]))
        drifts = bool(both_finite[first] and gap[first] < _LEAP * gap[:first].max(initial=0.0))
    return Parting(
        verdict=verdict,
        step=step,
        agrees_until=int(agreed[-1]) if len(agreed) else None,
        values=values,
        max_rel=float(gap.max() / size.max()) if size.any() else 0.0,
        points=len(steps),
        drifts=drifts and not by_means,
        by_means=by_means,
    )
