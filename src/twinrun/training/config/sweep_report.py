"""A sweep's table, as text and as sweep.csv, and its plot."""

from twinrun.common.files import save_csv, write_bytes
from twinrun.common.text import columns, paragraph
from twinrun.training.config.request import score_of
from twinrun.training.config.sweep import Sweep
from twinrun.training.config.sweep_plan import job_name
from twinrun.training.report import NAMES, describe_scores
from twinrun.training.result import LOSS, METRICS


def describe_sweep(sweep: Sweep) -> str:
    header, rows = _table(sweep)
    shown = [
        [f"{cell:.6g}" if isinstance(cell, float) else "-" if cell == "" else cell for cell in row] for row in rows
    ]
    for row, run in zip(shown, sweep.runs, strict=True):
        row[-2] = f"{run.result.seconds:.1f}"
    results = [run.result for run in sweep.runs]
    lines = [columns([header, *shown])]
    lines += [paragraph(result.reason, f"job {result.job} {result.status}: ") for result in results if result.reason]
    for run in (winners := sweep.best_by_target):
        result, name = run.result, NAMES[sweep.metric or LOSS[run.result.task]]
        target = f" for {result.data.target!r}" if len(winners) > 1 else ""
        caveat = ", which is no better than the baseline" if result.beats_baseline is False else ""
        score = f"validation {name} {score_of(result, sweep.metric):.6g}{target}{caveat}"
        lines.append(paragraph(f"job {result.job} ({job_name(result.varied) or 'the only one'}): {score}", "best    "))
        if result.test:  # the test rows had no part in the choice, so their score holds for the winner
            tested = f"{describe_scores(result.test)} for that job, on {result.split['test']:,} unseen rows"
            lines.append(paragraph(tested, "test    "))
    return "\n".join([*lines, f"folder  {sweep.folder} (sweep.csv, sweep.png)"])


def save_sweep(sweep: Sweep) -> None:
    header, rows = _table(sweep)
    rows = [[*row, run.result.reason, run.folder.name] for row, run in zip(rows, sweep.runs, strict=True)]
    save_csv(sweep.folder / "sweep.csv", [*header, "reason", "folder"], rows)
    _plot(sweep)


def _table(sweep: Sweep) -> tuple[list[str], list[list[object]]]:
    """The test scores stay out of it: choosing a job by them would spoil them."""
    results = [run.result for run in sweep.runs]
    keys = list(dict.fromkeys(key for result in results for key in result.varied))
    metrics = list(dict.fromkeys(name for result in results if result.best for name in METRICS[result.task]))
    rows: list[list[object]] = [
        [
            result.job,
            *(result.varied.get(key, "") for key in keys),
            result.updates,
            *(result.best.get(name, "") for name in metrics),
            round(result.seconds, 3),
            result.status,
        ]
        for result in results
    ]
    return ["job", *keys, "updates", *(f"best_{name}" for name in metrics), "seconds", "status"], rows


def _plot(sweep: Sweep) -> None:
    from twinrun.common.plots import draw_curves, new_figure, png

    results = {f"{r.job} {job_name(r.varied)}": r for r in (run.result for run in sweep.runs) if r.losses}
    loss = "validation " + " / ".join(sorted({LOSS[result.task] for result in results.values()}))
    figure, (left, right) = new_figure(2)
    draw_curves(left, {name: (r.epochs, r.losses) for name, r in results.items()}, "epoch", loss)
    draw_curves(right, {name: (r.history["updates"], r.losses) for name, r in results.items()}, "update", loss)
    write_bytes(sweep.folder / "sweep.png", png(figure, dpi=100))
