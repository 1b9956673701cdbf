"""What `twinrun tune` says, and its plot."""

import shlex
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from twinrun.common.files import save_csv, to_json, write_bytes, write_text
from twinrun.common.page import save_page
from twinrun.common.plots import fit_scale, literal, new_figure, png
from twinrun.common.text import columns, paragraph, printable
from twinrun.settings import spell
from twinrun.training.report import NAMES, describe_scores
from twinrun.tuning.result import Tuning

_ENOUGH_TRIALS = 30  # for the settings' shares to be more than a hint
_MOST_BARS = 15
_LONGEST_NAME = 30


def answer(tuning: Tuning) -> list[str]:
    model = f"The model is an ensemble of {tuning.members} runs of the winning settings"
    if tuning.saved == "start":
        model = (
            f"The model is an ensemble of {tuning.members} runs of the starting settings, "
            "as the search's winner fell behind them in its final runs"
        )
    if tuning.test:
        rows = f"{len(tuning.test_rows):,} rows that the search never saw"
        scored = f"{model}. On {rows}, it has {describe_scores(tuning.test)}."
    else:
        scored = f"{model}. With data.test_size=0 there is no honest score for it."
    finding = {
        "better": "are better than the starting ones",
        "worse": "are not better than the starting ones, but worse",
        "equivalent": "are not better than the starting ones by any practical amount",
        "inconclusive": "are not clearly better than the starting ones",
    }[tuning.verdict]
    effect = (
        f"the {NAMES[tuning.metric]} changes by {tuning.comparison.change:+.1%} ({_span(tuning.comparison.interval)})"
    )
    return [scored, f"Run for run, the winning settings {finding}: on {tuning.fresh_seeds} fresh seeds, {effect}."]


def warnings(tuning: Tuning) -> list[str]:
    found = []
    if tuning.beats_baseline is False:
        found.append(
            f"The model is no better than the baseline, as far as its {len(tuning.test_rows):,} test rows can show."
        )
    if tuning.default_test and tuning.test.get(tuning.metric, np.inf) > tuning.default_test.get(tuning.metric, np.inf):
        found.append("On the test rows, the model does worse than a single run of the starting settings.")
    return found + tuning.warnings


def score_table(tuning: Tuning) -> list[list[str]]:
    guess = "always the mean" if tuning.metric == "mse" else "always the classes' shares"
    scores = {
        "the ensemble": tuning.test,
        "the median run of the starting settings": tuning.default_test,
        guess: tuning.test_baseline,
    }
    rows = [
        [name, *(f"{own.get(metric, np.nan):.4g}" for metric in tuning.test)] for name, own in scores.items() if own
    ]
    return [["on the test rows", *(NAMES[metric] for metric in tuning.test)], *rows] if rows else []


def winner_table(tuning: Tuning) -> list[list[str]]:
    shares = tuning.importance
    keys = sorted(tuning.winner, key=lambda key: -shares.get(key, 0))
    rows = [[key, spell(tuning.winner[key]), f"{shares[key]:.0%}" if key in shares else ""] for key in keys]
    return [["setting", "winner", "importance" if shares else ""], *rows]


def trial_table(tuning: Tuning) -> list[list[str]]:
    """The best first."""
    trials = sorted(tuning.history, key=lambda trial: np.inf if trial.loss is None else trial.loss)
    return [["trial", f"validation {NAMES[tuning.metric]}", "seeds", *tuning.winner]] + [
        [str(t.number), "diverged" if t.loss is None else f"{t.loss:.4g}", str(t.seeds), *map(spell, t.values.values())]
        for t in trials
    ]


def effort(tuning: Tuning) -> str:
    return f"{tuning.trials:,} trials, {tuning.runs:,} runs, {tuning.engine} engine, {tuning.seconds:.1f} s."


def footnotes(tuning: Tuning) -> list[str]:
    notes = []
    if wide := tuning.comparison.new_data_interval:
        notes.append(
            "The verdict is from new splits of the rows that the search saw. For new data, if the rows are "
            f"independent, the interval is {_span(wide)}."
        )
    if tuning.importance and tuning.trials < _ENOUGH_TRIALS:
        notes.append("With so few trials, the importances are only a hint.")
    return notes + tuning.notes


def describe_tuning(tuning: Tuning) -> str:
    tables = [columns(table) for table in (score_table(tuning), winner_table(tuning)) if table]
    commands = [
        f"To predict:       {shlex.join(['twinrun', 'predict', tuning.folder])} FILE",
        f"To train one run: {tuning.command}",
    ]
    footer = [*map(paragraph, [effort(tuning), *footnotes(tuning)]), f"Model, report and trials: {tuning.folder}"]
    alerts = [paragraph(warning, "warning: ") for warning in warnings(tuning)]
    blocks = [*alerts, "\n".join(map(paragraph, answer(tuning))), *tables, "\n".join(commands), "\n".join(footer)]
    return printable("\n\n".join(blocks))


def tuning_figure(tuning: Tuning) -> Figure:
    figure, (left, *others) = new_figure(1 + bool(tuning.importance) + bool(tuning.column_importance))
    numbers, losses = zip(
        *((trial.number, trial.loss) for trial in tuning.history if trial.loss is not None), strict=True
    )
    left.plot(numbers, losses, "o", alpha=0.6, label="trial")
    left.step(numbers, np.minimum.accumulate(losses), where="post", label="best so far")
    left.set(xlabel="trial", ylabel=f"validation {NAMES[tuning.metric]}")
    left.xaxis.set_major_locator(MaxNLocator(integer=True))
    fit_scale(left)
    left.legend(frameon=False, fontsize="small")
    if tuning.importance:
        _draw_bars(others[0], tuning.importance, "Which settings set the best trials apart")
        others[0].xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    if tuning.column_importance:
        _draw_bars(others[-1], tuning.column_importance, "Which columns the model relies on")
        others[-1].set_xlabel(f"rise of the test {NAMES[tuning.metric]} when shuffled")
    return figure


def _draw_bars(axes: Axes, values: dict[str, float], title: str) -> None:
    names = list(values)[:_MOST_BARS]
    labels = [literal(name if len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME - 1] + "…") for name in names]
    axes.barh(range(len(names)), [values[name] for name in names], tick_label=labels)
    axes.invert_yaxis()
    axes.xaxis.set_major_locator(MaxNLocator(4))
    axes.set_title(title, fontsize="medium")


def _span(interval: tuple[float, float]) -> str:
    return f"{interval[0]:+.1%} to {interval[1]:+.1%}"


def save_tuning(found: Tuning) -> None:
    folder, (header, *trials) = Path(found.folder), trial_table(found)
    write_text(folder / "tune.json", to_json(found))
    save_csv(folder / "trials.csv", header, trials)
    picture = png(tuning_figure(found))
    write_bytes(folder / "plot.png", picture)
    save_page(
        folder,
        picture,
        command="tune",
        verdict=found.verdict,
        answer=answer(found),
        test_scores=score_table(found),
        winner=winner_table(found),
        train_command=found.command,
        trials=[header, *trials],
        figure_text="Each trial's validation loss, and the importance of each setting and of each column",
        time_sentence=effort(found),
        cautions=warnings(found),
        notes=footnotes(found),
    )
