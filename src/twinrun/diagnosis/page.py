"""The files that a diff leaves: diff.json, and report.html with its plot."""

from itertools import groupby
from pathlib import Path
from statistics import fmean, mode

import numpy as np
from matplotlib.figure import Figure

from twinrun.common.files import to_json, write_text
from twinrun.common.page import save_page
from twinrun.common.plots import draw_curves, new_figure, png
from twinrun.diagnosis.findings import Diagnosis
from twinrun.diagnosis.investigate import Findings
from twinrun.diagnosis.operations import bar_length, folded
from twinrun.diagnosis.pair import Pair
from twinrun.diagnosis.precision_report import precision_sentences
from twinrun.diagnosis.report import differences, finding, non_finite_sentences, slow_lines, time_sentence, time_table
from twinrun.recording.trace import Trace

_MOST_POINTS = 80


def save_diff(diagnosis: Diagnosis, found: Findings) -> None:
    folder, pair = Path(diagnosis.folder), found.pair
    write_text(folder / "diff.json", to_json(diagnosis))
    save_page(
        folder,
        png(diff_figure(diagnosis, pair)) if pair.common else b"",
        command="diff",
        verdict=diagnosis.verdict,
        answer=[finding(diagnosis), *precision_sentences(diagnosis), *non_finite_sentences(diagnosis)],
        sides=zip("AB", diagnosis.sides, strict=True),
        causes=diagnosis.causes,
        operations=folded(found.comparison) if found.comparison else [],
        rounding_floor=bar_length(found.comparison.b.limit(-1)) if found.comparison else 0,
        same=diagnosis.same if diagnosis.verdict == "different" else [],
        differences=differences(diagnosis),
        figure_text="Both runs' losses by update, with the first divergence marked",
        time_sentence=time_sentence(diagnosis),
        times=time_table(diagnosis),
        slow_lines=slow_lines(diagnosis),
        next_step=diagnosis.next_step,
        warnings=diagnosis.notes,
    )


def diff_figure(diagnosis: Diagnosis, pair: Pair) -> Figure:
    evaluations = {name: found for name, trace in pair.sides if len(found := _scores_by_step(trace)) > 1}
    figure, panels = new_figure(2 if evaluations else 1)
    training = {}
    for name, trace in pair.sides:
        points = np.array(
            [(k, step.loss) for k, step in enumerate(trace.steps, start=1) if step.loss is not None]
        ).reshape(-1, 2)
        # Windows that grow with the step: early updates stay visible, and late ones are not a blur.
        edges = np.unique(np.geomspace(1, max(len(points), 1), _MOST_POINTS).astype(int)) - 1
        means = np.add.reduceat(points, edges) / np.diff([*edges, len(points)])[:, None] if len(points) else points
        training[name] = means[:, 0].tolist(), means[:, 1].tolist()
    draw_curves(panels[0], training, "update", "training loss")
    if evaluations:
        draw_curves(
            panels[1],
            {name: (list(found), list(found.values())) for name, found in evaluations.items()},
            "update",
            "evaluation",
        )
    for axes in panels:
        axes.get_lines()[-1].set_linestyle("--")  # so that it does not hide an equal curve
        if max(diagnosis.steps) > 300:
            axes.set_xscale("log")
            axes.xaxis.set_major_formatter("{x:,.0f}")
        if (step := diagnosis.first_divergent_step) is not None:
            axes.axvline(max(step, 1), color="crimson", linewidth=1, label=f"first divergence: {step:,}")
        axes.legend(frameon=False, fontsize="small")
    return figure


def _scores_by_step(trace: Trace) -> dict[int, float]:
    """The result of each evaluation, at the line that evaluates most often: the mean of each batch's first number."""
    numbers = [reading for reading in trace.reads if reading.value is not None]
    location = mode(reading.location for reading in numbers) if numbers else ""
    groups = groupby((reading for reading in numbers if reading.location == location), key=lambda reading: reading.step)
    return {step: fmean({r.offset: r.value or 0 for r in reversed(list(group))}.values()) for step, group in groups}
