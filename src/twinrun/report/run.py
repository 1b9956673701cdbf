"""What `twinrun train` says about a table, a run and a sweep."""

from collections.abc import Sequence
from pathlib import Path

from twinrun.config.sweep import Job
from twinrun.data.table import Table
from twinrun.errors import listing
from twinrun.files import save_csv
from twinrun.report.text import columns, paragraph
from twinrun.training.result import LOSS, METRICS, Result
from twinrun.training.runs import Run

NAMES = {"mse": "MSE", "rmse": "RMSE", "accuracy": "accuracy", "log_loss": "log loss"}
_MUCH_WORSE = 1.5


def describe_table(table: Table) -> str:
    task = table.task + (f", {len(table.target.labels)} classes" if table.target.labels else "")
    lines = [paragraph(f"{table.name}: {table.rows:,} rows; target {table.target.name!r} ({task})")]
    for kind in ("numeric", "categorical", "date"):
        names = [c.name + (f" ({len(c.labels)})" if c.labels else "") for c in table.features if c.kind == kind]
        if names:
            lines.append(paragraph(listing(names, 20), f"  {kind:<13}"))
    if gaps := [f"{c.name} ({count:,})" for c in table.features if (count := table.rows - int(c.present.sum()))]:
        lines.append(paragraph(listing(gaps, 20), f"  {'gaps':<13}"))
    if table.ignored:
        reasons = [f"{name} ({reason})" for name, reason in table.ignored.items()]
        lines.append(paragraph(listing(reasons, 20), f"  {'ignored':<13}"))
    lines += [paragraph(note, f"  {'note':<13}") for note in table.notes]
    lines += [paragraph(warning, f"  {'warning':<13}") for warning in table.warnings]
    return "\n".join(lines)


def summarise_run(run: Run) -> str:
    result = run.result
    rows = []
    if result.best_epoch is not None:
        guess = "always the mean" if result.task == "regression" else "always the majority class"
        exact = ", ".join(f"{score:.6g}" for score in result.best.values())
        rows += [
            ("best", _scores(result.best), f"epoch {result.best_epoch} ({exact})"),
            ("final", _scores(result.final), f"epoch {len(result.losses) - 1}"),
            ("baseline", _scores(result.baseline), guess),
        ]
    facts = [("updates", f"{result.updates:,} in {result.seconds:.1f} s"), ("folder", str(run.folder))]
    if result.losses and result.losses[-1] > _MUCH_WORSE * min(result.losses):
        facts.insert(0, ("note", "the loss rose well above its best, as in overfitting; predict uses the best epoch"))
    return "\n".join([*([columns(rows)] if rows else []), *(f"{name:<10}{value}" for name, value in facts)])


def _scores(scores: dict[str, float]) -> str:
    def rounded(name: str, score: float) -> str:
        if name == "accuracy":
            return f"{score:.3f}"
        return f"{score:.2f}" if 0.01 <= score < 1e9 else f"{score:.3g}"

    return ", ".join(f"{NAMES[name]} {rounded(name, score)}" for name, score in scores.items())


def summarise_sweep(folder: Path, jobs: Sequence[Job], runs: Sequence[Run]) -> str:
    """Save sweep.csv and sweep.png, and return the same table as text."""
    metrics = list(dict.fromkeys(name for run in runs if run.result.best for name in METRICS[run.result.task]))
    header = ["job", *jobs[0].varied, "updates", *(f"best_{name}" for name in metrics), "seconds", "status"]
    saved, shown, reasons = [], [], []
    for number, (job, run) in enumerate(zip(jobs, runs, strict=True)):
        result = run.result
        scores = [result.best.get(name, "") for name in metrics]
        start = [number, *job.varied.values(), result.updates]
        saved.append([*start, *scores, round(result.seconds, 3), result.status, result.reason, run.folder.name])
        shown.append(
            [
                *start,
                *(f"{s:.6g}" if s != "" else "-" for s in scores),
                f"{result.seconds:.1f}",
                result.status,
            ]
        )
        if result.reason:
            reasons.append(paragraph(result.reason, f"job {number} {result.status}: "))
    save_csv(folder / "sweep.csv", [*header, "reason", "folder"], saved)
    _plot_sweep(folder, {f"{n} {job.name}": run.result for n, (job, run) in enumerate(zip(jobs, runs, strict=True))})
    return "\n".join([columns([header, *shown]), *reasons, f"folder  {folder} (sweep.csv, sweep.png)"])


def _plot_sweep(folder: Path, results: dict[str, Result]) -> None:
    from twinrun.plots import draw_curves, new_figure, save_png

    results = {name: result for name, result in results.items() if result.losses}
    loss = "validation " + " / ".join(sorted({LOSS[result.task] for result in results.values()}))
    figure, (left, right) = new_figure(2)
    draw_curves(left, {name: (range(len(r.losses)), r.losses) for name, r in results.items()}, "epoch", loss)
    draw_curves(right, {name: (r.history["updates"], r.losses) for name, r in results.items()}, "update", loss)
    save_png(figure, folder / "sweep.png")
