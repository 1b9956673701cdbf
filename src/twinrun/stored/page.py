"""The files that a diff of stored results leaves: diff.json, and report.html with the curves overlaid."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from twinrun.common import plots
from twinrun.common.files import to_json, write_text
from twinrun.common.page import save_page
from twinrun.common.text import printable, shortened
from twinrun.stored.curves import CurveComparison
from twinrun.stored.findings import StoredDiagnosis
from twinrun.stored.logs import Curve, Log
from twinrun.stored.report import advice, tables

_MOST_PANELS = 8
_PANELS_ACROSS = 2
_STRETCHES = 1000  # of a long curve. Each is drawn by its lowest and its highest point


@dataclass(frozen=True, kw_only=True)
class Overlay:
    tag: str
    a: Curve
    b: Curve
    parts_at: int | None


def overlays(found: CurveComparison, a: Log, b: Log) -> list[Overlay]:
    """Choose the curves to draw: those that part, earliest first, and then those that agree."""
    steps = {own.tags: own.parts_at for own in found.differences if own.parts_at is not None}
    pairs = sorted(found.pairs, key=lambda tags: steps.get(tags, math.inf))
    return [
        Overlay(tag=tags[0], a=a.curves[tags[0]], b=b.curves[tags[1]], parts_at=steps.get(tags))
        for tags in pairs[:_MOST_PANELS]
    ]


def save_answer(diagnosis: StoredDiagnosis, curves: list[Overlay]) -> None:
    folder = Path(diagnosis.folder)
    write_text(folder / "diff.json", to_json(diagnosis))
    answer = list(diagnosis.summary)
    if diagnosis.next_step:
        answer.append(f"{advice(diagnosis)} {diagnosis.next_step}")
    save_page(
        folder,
        plots.png(curves_figure(curves)) if curves else b"",
        command="diff",
        verdict=diagnosis.verdict,
        answer=answer,
        sides=zip("AB", diagnosis.sides, strict=True),
        tables=tables(diagnosis),
        figure_text="Both runs' curves by step, each with the step at which they part",
        warnings=diagnosis.notes,
    )


def curves_figure(curves: list[Overlay]) -> Figure:
    figure, panels = plots.new_figure(len(curves))
    across = min(len(curves), _PANELS_ACROSS)
    down = math.ceil(len(curves) / across)
    figure.set_size_inches(2 + 4.6 * across, 3.2 * down)
    grid = figure.add_gridspec(down, across)
    for index, (axes, overlay) in enumerate(zip(panels, curves, strict=True)):
        axes.set_subplotspec(grid[index])
        _draw(axes, overlay)
    return figure


def _draw(axes: Axes, overlay: Overlay) -> None:
    label = shortened(printable(overlay.tag), 40)
    plots.draw_curves(axes, {"A": _thinned(overlay.a), "B": _thinned(overlay.b)}, "step", label)
    axes.get_lines()[-1].set_linestyle("--")  # so that it does not hide an equal curve
    if overlay.parts_at is not None:
        axes.axvline(overlay.parts_at, color="crimson", linewidth=1, label=f"parts at {overlay.parts_at:,}")
    axes.legend(frameon=False, fontsize="small")


def _thinned(curve: Curve) -> plots.Curve:
    kept = set()
    for stretch in np.array_split(np.arange(len(curve.steps)), min(len(curve.steps), _STRETCHES)):
        values = curve.values[stretch]
        kept |= {stretch[values.argmin()], stretch[values.argmax()]}
    indices = sorted(kept)
    return curve.steps[indices].tolist(), curve.values[indices].tolist()
