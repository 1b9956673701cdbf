"""What all of twinrun's plots share. They use no pyplot, so they never open a window."""

import io
import warnings
from collections.abc import Mapping, Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

Curve = tuple[Sequence[float], Sequence[float]]


def new_figure(panels: int = 1) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(2 + 4.6 * panels, 4), layout="constrained")
    axes = [figure.add_subplot(1, panels, panel + 1) for panel in range(panels)]
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(alpha=0.25)
    return figure, axes


def literal(text: str) -> str:
    """Keep matplotlib from reading a user's text as a formula, or hiding it for a leading underscore."""
    return (" " if text.startswith("_") else "") + text.replace("$", r"\$")


def fit_scale(axes: Axes) -> None:
    """Use a log scale where the values span more than a factor of ten."""
    low, high = axes.dataLim.intervaly
    if 0 < 10 * low < high < 1e300:
        axes.set_yscale("log")
        if high < 1000 * low:
            axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.yaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
        axes.yaxis.set_minor_formatter(NullFormatter())


def draw_curves(axes: Axes, curves: Mapping[str, Curve], xlabel: str, ylabel: str) -> None:
    for name, (x, y) in curves.items():
        axes.plot(x, y, label=literal(name), marker="o" if len(x) < 3 else "", alpha=0.85)
    axes.set(xlabel=xlabel, ylabel=literal(ylabel))
    fit_scale(axes)
    if 0 < len(curves) <= 12:
        axes.legend(frameon=False, fontsize="small", loc="upper right")


def png(figure: Figure, dpi: int = 120) -> bytes:
    picture = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # about letters in the user's names that the font lacks
        figure.savefig(picture, format="png", dpi=dpi)
    return picture.getvalue()
