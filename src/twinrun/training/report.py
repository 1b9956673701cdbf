"""What `twinrun train` and `twinrun predict` say about a table and a run."""

import numpy as np

from twinrun.common.text import columns, paragraph
from twinrun.errors import listing
from twinrun.tables.table import Table
from twinrun.training.result import HIGHER_IS_BETTER
from twinrun.training.runs import Run

NAMES = {
    "mse": "MSE",
    "rmse": "RMSE",
    "accuracy": "accuracy",
    "log_loss": "log loss",
    "balanced_accuracy": "balanced accuracy",
    "auc": "AUC",
}
_MUCH_WORSE = 1.5


def describe_table(table: Table) -> str:
    task = table.task + (f", {len(table.target.labels)} classes" if table.target.labels else "")
    lines = [paragraph(f"{table.name}: {table.rows:,} rows; target {table.target.name!r} ({task})")]
    if labels := table.target.labels:
        counts = zip(labels, np.bincount(table.target.values), strict=True)
        lines.append(paragraph(listing((f"{label} ({count:,})" for label, count in counts), 20), f"  {'classes':<13}"))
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
    guess = "always the mean" if result.task == "regression" else "always the majority class"
    rows = []
    if result.test:
        rows = [
            (
                "test",
                describe_scores(result.test),
                f"epoch {result.best_epoch}, on {result.split['test']:,} unseen rows",
            ),
            ("baseline", describe_scores(result.test_baseline), f"{guess}, on those rows"),
            ("val", describe_scores(result.best), f"on the {result.split['val']:,} rows that chose the epoch"),
        ]
    elif result.best_epoch is not None:
        exact = f" ({result.best['mse']:.6g}, {result.best['rmse']:.6g})" if result.task == "regression" else ""
        rows = [
            ("best", describe_scores(result.best), f"epoch {result.best_epoch}{exact}"),
            ("final", describe_scores(result.final), f"epoch {result.epochs[-1]}"),
            ("baseline", describe_scores(result.baseline), guess),
        ]
    facts = [paragraph(text, f"{kind:<10}") for kind, text in _remarks(run)]
    facts += [f"{'updates':<10}{result.updates:,} in {result.seconds:.1f} s", f"{'folder':<10}{run.folder}"]
    return "\n".join([*([columns(rows)] if rows else []), *facts])


def describe_scores(scores: dict[str, float]) -> str:
    def rounded(name: str, score: float) -> str:
        if name in HIGHER_IS_BETTER:
            return f"{score:.3f}"
        return f"{score:.2f}" if 0.01 <= score < 1e9 else f"{score:.3g}"

    return ", ".join(f"{NAMES[name]} {rounded(name, score)}" for name, score in scores.items())


def _remarks(run: Run) -> list[tuple[str, str]]:
    result, settings = run.result, run.settings
    if settings.trainer.fast_dev_run:
        return [("note", "trainer.fast_dev_run only tries the code: it saves no model, and the scores mean nothing")]
    remarks = []
    scores, baseline = (result.test, result.test_baseline) if result.test else (result.best, result.baseline)
    if result.beats_baseline is False:
        rows = f"{result.split['test']:,} test rows" if result.test else f"{result.split['val']:,} validation rows"
        remarks.append(("warning", f"the model is no better than the baseline, as far as its {rows} can show"))
    elif "accuracy" in scores and not settings.data.class_weight and scores["accuracy"] < baseline["accuracy"] + 1e-6:
        advice = "if a rare class matters, try data.class_weight=balanced"
        remarks.append(("warning", f"its accuracy is no better than the baseline's; {advice}"))
    if result.best and settings.data.name == "table" and not settings.data.test_size:
        remarks.append(
            ("note", "these rows chose the best epoch, so its score flatters; data.test_size gives a fair one")
        )
    if result.losses and result.losses[-1] > _MUCH_WORSE * min(result.losses):
        remarks.append(("note", "the loss rose well above its best, as in overfitting; predict uses the best epoch"))
    schedule = settings.scheduler or {}
    end = schedule.get("T_max") if schedule.get("interval", "epoch") == "epoch" else None
    if isinstance(end, int) and result.losses and result.epochs[-1] > end:
        remarks.append(("note", f"the cosine schedule ended at epoch {end}, and then the learning rate rose again"))
    return remarks
