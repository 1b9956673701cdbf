"""The plots of a study."""

import warnings

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator, FuncFormatter, Locator, MaxNLocator
from numpy.typing import NDArray

from twinrun.common.plots import fit_scale, literal, new_figure
from twinrun.comparing.report import amount, metric_name
from twinrun.comparing.statistics import differences
from twinrun.comparing.store import Scores
from twinrun.comparing.summary import Study

_MOST_DOTS = 400


def bands(curves: NDArray[np.float32]) -> NDArray[np.float64]:
    """Return the 10th, 50th and 90th percentile of (seeds, epochs), as (3, epochs)."""
    with warnings.catch_warnings(action="ignore"):  # an epoch that no seed reached is NaN
        return np.asarray(np.nanquantile(curves.astype(np.float64), [0.1, 0.5, 0.9], axis=0))


def study_figure(study: Study, scores: Scores) -> Figure:
    figure, (left, right) = new_figure(2)
    for number, (arm, curves) in enumerate(zip(study.arms, scores.curves, strict=True)):
        low, middle, high = bands(curves)
        epochs, colour = np.arange(len(middle)), f"C{number}"
        style = {"marker": "o"} if len(middle) < 3 else {"linestyle": "--" if number % 2 else "-"}
        left.plot(epochs, middle, color=colour, label=literal(_short(arm.name)), **style)  # type: ignore[arg-type]
        left.fill_between(epochs, low, high, color=colour, alpha=0.15, linewidth=0 if len(middle) > 1 else 8)
    left.set(xlabel="evaluation" if study.engine == "scripts" else "epoch", ylabel=metric_name(study))
    left.set_title("Median, and the middle 80% of seeds", fontsize="medium")
    left.xaxis.set_major_locator(MaxNLocator(integer=True))
    fit_scale(left)
    left.legend(frameon=False, fontsize="small")
    _draw_differences(right, study, scores)
    return figure


def _draw_differences(axes: Axes, study: Study, scores: Scores) -> None:
    values, scale = getattr(scores, study.score), study.scale
    jitter = np.random.default_rng(0).uniform(-0.28, 0.28, _MOST_DOTS)
    axes.axvspan(*scale.bounds, color="0.85", linewidth=0)
    for row, comparison in enumerate(study.comparisons):
        paired = differences(values[0], values[row + 1], scale)
        axes.plot(paired[:_MOST_DOTS], jitter[: len(paired)] + row, ".", color=f"C{row + 1}", alpha=0.4)
        with np.errstate(divide="ignore"):
            ends = np.log1p(comparison.interval) if scale.ratios else comparison.interval
        axes.plot(ends, [row, row], "|-", color="black", linewidth=2, markersize=12)
    axes.set_yticks(
        range(len(study.comparisons)), [literal(_short(c.arm)) for c in study.comparisons], fontsize="small"
    )
    axes.set_ylim(len(study.comparisons) - 0.4, -0.6)
    axes.xaxis.set_major_locator(_round_changes(*axes.get_xlim()) if scale.ratios else MaxNLocator(5))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda x, _: amount(scale.change(x), study).replace(".0%", "%")))
    axes.set_xlabel("change against the baseline; grey counts as none")
    axes.set_title("Each seed, and the 95% interval", fontsize="medium")


def _round_changes(low: float, high: float) -> Locator:
    """Ticks at round percentages, on an axis of log ratios."""
    ticks = [0.0]
    for side in (
        (-0.02, -0.05, -0.1, -0.25, -0.5, -0.75, -0.9, -0.99),
        (0.02, 0.05, 0.1, 0.25, 0.5, 1, 3, 9, 99, 9999),
    ):
        for tick in np.log1p(side):
            if low <= tick <= high and min(abs(tick - other) for other in ticks) > (high - low) / 9:
                ticks.append(tick)
    return FixedLocator(sorted(ticks))


def _short(name: str) -> str:
    return name if len(name) <= 32 else "…" + name[-31:]
