"""Run an unmodified script with its seeds shifted, and find its score."""

import math
import re
import shutil
import sys
import tempfile
import textwrap
import threading
from dataclasses import replace
from itertools import groupby
from pathlib import Path

import numpy as np

from twinrun.errors import TwinrunError
from twinrun.study.plan import Arm, Plan
from twinrun.trace.command import Command
from twinrun.trace.launch import record
from twinrun.trace.options import Options
from twinrun.trace.records import MetricRead, own_line
from twinrun.trace.trace import Trace

_GAINS = {"acc", "accuracy", "f1", "auc", "auroc", "r2", "precision", "recall", "iou", "dice", "bleu", "psnr", "reward"}
_LOSSES = {"loss", "error", "err", "mse", "rmse", "mae"}


def command_of(text: str) -> Command:
    if Path(text[:255], "settings.yaml").exists():
        return Command(text, ["-m", "twinrun.training.replay", text], sys.executable)
    return Command.parse(text)


def run_seed(plan: Plan, arm: Arm, seed: int, logs: Path, cancel: threading.Event) -> tuple[list[float], int, str]:
    """Return the score at each evaluation, the number of updates, and where the score came from.

    Seed 0 is the script as it is written. If that fails, the study does; a later failure is a failed run.
    """
    assert arm.command is not None
    command = command_of(arm.command)
    # One thread, so that scores do not depend on how many scripts run side by side.
    command = replace(command, environment={"OMP_NUM_THREADS": "1"} | command.environment)
    logs.mkdir(exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix=f"seed-{seed}-", dir=logs))
    try:
        trace = record(command, folder, Options(seed_shift=seed), cancel)
        series, source = _printed_scores(trace, plan.metric) if plan.metric else _recorded_losses(trace)
    except TwinrunError:
        if seed == plan.first_seed or cancel.is_set():
            raise
        return [math.nan], 0, ""
    if all(map(math.isfinite, series)):
        shutil.rmtree(folder)  # the logs of failed runs stay
    return series, len(trace.steps), source


def compile_metric(pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern, re.MULTILINE)
    except re.error as error:
        raise TwinrunError(
            f"--metric '{pattern}' is no regular expression: {error}. Try --metric 'loss: (\\S+)'"
        ) from None


def names_a_gain(pattern: str) -> bool:
    """Whether a pattern is plainly about a score that should rise, so that a forgotten flag turns no verdict around."""
    words = set(re.findall(r"[a-z][a-z\d]*", re.sub(r"\\.", " ", pattern).lower()))
    return not words.isdisjoint(_GAINS) and words.isdisjoint(_LOSSES)


def _printed_scores(trace: Trace, pattern: str) -> tuple[list[float], str]:
    for log in ("stdout.log", "stderr.log"):
        text = (trace.folder / log).read_text(errors="replace")
        if matches := list(compile_metric(pattern).finditer(text)):
            break
    else:
        raise TwinrunError(f"--metric '{pattern}' finds nothing in the output of {trace.command}. See {trace.folder}")
    scores = []
    for match in matches:
        # The first group, or else the last number in the match, or else the first after it.
        found = _NUMBER.findall(match[1] or "" if match.re.groups else match[0])[-1:]
        found = found or ([] if match.re.groups else _NUMBER.findall(text[match.end() :].partition("\n")[0])[:1])
        if not found:
            raise TwinrunError(
                f"--metric '{pattern}' finds {match[0]!r}, which holds no number. Put (...) around the score."
            )
        scores.append(float(found[0]))
    return scores, f"the number that '{pattern}' last finds"


_NUMBER = re.compile(r"(?<![\w.])-?(?:\d+\.?\d*(?:e[-+]?\d+)?|\.\d+|nan\b|inf\b)", re.IGNORECASE)


def _recorded_losses(trace: Trace) -> tuple[list[float], str]:
    """Follow the line that takes the last loss, preferring one on rows that the script does not train on."""
    losses = [r for r in trace.reads if r.value is not None and not r.discrete and r.step > 0]
    if not losses:
        raise TwinrunError(
            f"{trace.command} computes no evaluation loss that twinrun can see. Name the score in its output, "
            "as in --metric 'accuracy: (\\S+)', with --higher-is-better if it is."
        )
    trained = {row.tobytes() for step in trace.steps[-500:] for row in trace.rows(step)[:, :2]}

    def is_held_out(reading: MetricRead) -> bool:
        return 2 * sum(row.tobytes() in trained for row in trace.rows(reading)[:, :2]) < reading.rows

    final = [reading for reading in losses if reading.step == losses[-1].step]
    site = ([reading for reading in final if is_held_out(reading)] or final)[-1].location
    held_out = any(is_held_out(reading) for reading in final if reading.location == site)
    series = []
    for _, group in groupby((r for r in losses if r.location == site), key=lambda r: (r.step, r.weights)):
        batches = list({r.offset: r for r in reversed(list(group))}.values())  # the first number from each batch
        batches = [r for r in batches if is_held_out(r)] or batches if held_out else batches
        rows = [max(r.rows, 1) for r in batches]
        means = [(r.value or 0) / (count if r.summed else 1) for r, count in zip(batches, rows, strict=True)]
        series.append(float(np.average(means, weights=rows)))
    if not site:
        return series, "the validation loss"
    line = own_line(site)
    return series, f"the loss per row at {line} ({textwrap.shorten(trace.sources[line], 90, placeholder='...')})"
