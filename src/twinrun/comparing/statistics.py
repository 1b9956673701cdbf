"""From two arms' paired scores to an interval and a verdict."""

import math
from dataclasses import dataclass
from functools import cache
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from scipy import special

Verdict = Literal["better", "worse", "equivalent", "inconclusive"]
Floats = NDArray[np.float64]
CONFIDENCE = 0.95
# Where seeds tie, those that were not run are taken to differ by up to this many margins.
_UNSEEN_MARGINS = 20
_SAME = 1e-4  # of a margin: differences that are this close are one value, but for rounding


@dataclass(frozen=True)
class Scale:
    """How changes are measured. Losses are heavy-tailed, so they are compared by ratio."""

    ratios: bool
    higher_is_better: bool
    margin: float  # a share for ratios, else in the score's own units

    @staticmethod
    def of(scores: Floats, higher_is_better: bool, margin: float | None) -> "Scale":
        finite = scores[np.isfinite(scores)]
        low, high = finite.min(initial=0), finite.max(initial=0)
        if not higher_is_better and low >= 0:
            return Scale(True, False, 0.05 if margin is None else margin)
        if low >= 0 and high <= 100:  # an accuracy, as a share or in percent
            return Scale(False, True, (0.01 if margin is None else margin) * (100 if high > 1 else 1))
        return Scale(False, higher_is_better, (0.05 if margin is None else margin) * float(np.median(np.abs(finite))))

    def change(self, difference: float) -> float:
        return math.expm1(min(difference, 700)) if self.ratios else difference

    @property
    def bounds(self) -> tuple[float, float]:
        return (math.log1p(-self.margin), math.log1p(self.margin)) if self.ratios else (-self.margin, self.margin)


@dataclass(frozen=True)
class Comparison:
    arm: str
    change: float
    interval: tuple[float, float]
    verdict: Verdict
    win_rate: float  # a tie counts as half
    new_data_interval: tuple[float, float] | None = None
    seeds_needed: int | None = None  # about how many would settle an inconclusive one
    key: str | None = None  # in an attribution
    comparable: bool = True  # false if the two arms predict different targets


def differences(baseline: Floats, arm: Floats, scale: Scale) -> Floats:
    """Return each seed's log ratio or difference. A failed run counts as worse than any that finished."""
    both = np.stack([baseline, arm])
    finite = both[np.isfinite(both)]
    if scale.ratios:
        positive = finite[finite > 0] if (finite > 0).any() else np.ones(1)
        both = np.log(np.where(np.isfinite(both), np.maximum(both, positive.min() / 1000), positive.max() * 10))
    else:
        low, high = (finite.min(), finite.max()) if len(finite) else (0, 0)
        worst = (0 if low >= 0 else 2 * low - high) if scale.higher_is_better else 2 * high - low
        both = np.where(np.isfinite(both), both, worst)
    return np.asarray(both[1] - both[0])


def interval(paired: Floats, scale: Scale, comparisons: int, extra_variance: float = 0) -> tuple[float, float]:
    """A t interval, widened by Bonferroni's rule so that all `comparisons` hold together, and widened for ties."""
    mean, half = float(paired.mean()), _half_width(paired, len(paired), scale, comparisons, extra_variance)
    return mean - half, mean + half


def _half_width(paired: Floats, seeds: int, scale: Scale, comparisons: int, extra_variance: float = 0) -> float:
    """The half width after `seeds` seeds whose differences are distributed as these are.

    Seeds with the same difference show no spread, and a t interval would take that for certainty. Yet after n of
    them, a share of 1 - tail^(1/n) of all seeds may still differ, by an amount that none has shown. So the interval
    widens by that share of a generous amount, and the less, the more seeds have shown a difference of their own.
    """
    tail = (1 - CONFIDENCE) / comparisons / 2
    spread = _t_quantile(tail, seeds - 1) * float(paired.std(ddof=1)) * math.sqrt(1 / seeds + extra_variance)
    margin = scale.bounds[1]
    values, counts = np.unique(np.round(paired / ((margin or 1) * _SAME)), return_counts=True)
    tied = (counts.max() - 1) / (len(paired) - 1)
    usual = abs(values[counts.argmax()]) * margin * _SAME
    reach = 2 * usual if usual > margin else _UNSEEN_MARGINS * margin  # a clear gain could as well be a loss
    return math.hypot(spread, (1 - tail ** (1 / seeds)) * reach * tied / math.sqrt(1 + (1 - tied) * seeds))


@cache
def _t_quantile(tail: float, degrees_of_freedom: int) -> float:
    return -float(special.stdtrit(degrees_of_freedom, tail))  # scipy.stats would add half a second of imports


def compare_scores(
    name: str, baseline: Floats, arm: Floats, scale: Scale, comparisons: int = 1, held_out_ratio: float | None = None
) -> Comparison:
    """`held_out_ratio` is validation rows over training rows, for Nadeau and Bengio's interval for new data."""
    paired = differences(baseline, arm, scale)
    low, high = interval(paired, scale, comparisons)
    verdict = _verdict(low, high, scale)
    failures = int(np.isnan(baseline).sum()), int(np.isnan(arm).sum())
    # However the averages fall, an arm that fails more often is not as good, and two failures are no tie.
    blocked = {
        "equivalent": failures[0] != failures[1] or 2 * failures[0] > len(arm),
        "better": failures[1] > failures[0],
    }
    vetoed = blocked.get(verdict, verdict == "worse" and failures[0] > failures[1])

    gains = paired if scale.higher_is_better else -paired
    wide = None if held_out_ratio is None else interval(paired, scale, comparisons, held_out_ratio)
    return Comparison(
        name,
        scale.change(float(paired.mean())),
        (scale.change(low), scale.change(high)),
        "inconclusive" if vetoed else verdict,
        float(np.mean((gains > 0) + 0.5 * (gains == 0))),
        wide and (scale.change(wide[0]), scale.change(wide[1])),
        _seeds_needed(paired, scale, comparisons) if verdict == "inconclusive" else None,
    )


def _verdict(low: float, high: float, scale: Scale) -> Verdict:
    below, above = scale.bounds
    if below <= low and high <= above:
        return "equivalent"
    if high < below or low > above:
        return "better" if (low > above) == scale.higher_is_better else "worse"
    return "inconclusive"


def _seeds_needed(paired: Floats, scale: Scale, comparisons: int) -> int:
    """Enough that, if the estimate stays where it is, the interval no longer reaches a margin."""
    room = max(min(abs(float(paired.mean()) - bound) for bound in scale.bounds), 1e-9)
    needed = math.ceil(1.5 * len(paired))
    while _half_width(paired, needed, scale, comparisons) > 0.95 * room:
        needed = math.ceil(1.1 * needed)
    unit = 10 ** max(len(str(needed)) - 2, 0)
    return int(-(-needed // unit) * unit)
