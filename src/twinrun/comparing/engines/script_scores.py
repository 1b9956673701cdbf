"""Find a script's score: a loss that it is seen to compute, or the number that --metric finds in its output."""

import re
import shlex
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from twinrun.errors import TwinrunError, listing
from twinrun.recording.records import MetricRead, own_line
from twinrun.recording.trace import Trace

_GAINS = {"acc", "accuracy", "f1", "auc", "auroc", "r2", "precision", "recall", "iou", "dice", "bleu", "psnr", "reward"}
_LOSSES = {"loss", "error", "err", "mse", "rmse", "mae", "nll", "ppl", "perplexity"}
_LOGS = ("stdout.log", "stderr.log")
_NUMBER = re.compile(r"(?<![\w.])-?(?:\d+\.?\d*(?:e[-+]?\d+)?|\.\d+|nan\b|inf\b)", re.IGNORECASE)
_LABELLED_NUMBER = re.compile(r"([^\W\d][\w²/ -]*?)([:= ]+)-?\d*\.\d+")


@dataclass(frozen=True)
class ScriptScore:
    series: list[float]  # one for each evaluation
    source: str  # where it came from, in words
    loss: str = ""  # the loss function, if it is a recorded loss
    line: str = ""  # and the line that takes it
    on_gpu: bool = False
    ranks: int = 1
    notes: tuple[str, ...] = ()


def compile_metric(pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern, re.MULTILINE)
    except re.error as error:
        raise TwinrunError(
            f"--metric '{pattern}' is no regular expression: {error}. Try --metric 'loss: (\\S+)'"
        ) from None


def names_a_gain(pattern: str) -> bool:
    """Whether a pattern is plainly about a score that should rise, so that a forgotten flag turns no verdict around."""
    return not _words(pattern).isdisjoint(_GAINS) and not names_a_loss(pattern)


def names_a_loss(pattern: str) -> bool:
    return not _words(pattern).isdisjoint(_LOSSES)


def printed_score(trace: Trace, pattern: str) -> ScriptScore:
    for log in _LOGS:
        text = _output(trace, log)
        if matches := list(compile_metric(pattern).finditer(text)):
            break
    else:
        raise TwinrunError(f"--metric '{pattern}' finds nothing in the output of {trace.command}. {_advice(trace)}")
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
    return ScriptScore(scores, f"the number that '{pattern}' last finds")


def recorded_loss(trace: Trace) -> ScriptScore:
    """Take the one loss that the script computes last, on rows that it does not train on if there is such a loss.

    Only a known loss function is certain to be a score, to be better when lower, and to have a mean.
    """
    numbers = [read for read in trace.reads if read.value is not None and read.step > 0]
    losses = [read for read in numbers if read.loss]
    trained = {row.tobytes() for step in trace.steps[-500:] for row in trace.rows(step)[:, :2]}

    def is_held_out(read: MetricRead) -> bool:
        return 2 * sum(row.tobytes() in trained for row in trace.rows(read)[:, :2]) < read.rows

    if not losses:
        raise _uncertain(trace, "computes no evaluation loss that twinrun is sure of", numbers)
    losses = [read for read in losses if is_held_out(read)] or losses
    by_line: dict[tuple[str, str], list[MetricRead]] = {}
    for read in losses:
        by_line.setdefault((read.location, read.loss), []).append(read)
    last = {key: _means(reads) for key, reads in by_line.items() if reads[-1].step == losses[-1].step}
    if len({repr(series[-1]) for series in last.values()}) > 1:
        raise _uncertain(trace, "ends with several losses", [by_line[key][-1] for key in last])
    (location, loss), series = next(iter(last.items()))
    line = own_line(location)
    return ScriptScore(series, f"the mean {loss} at {line} ({trace.sources.get(line, '')[:90]})", loss, line)


def _means(reads: list[MetricRead]) -> list[float]:
    """Return each evaluation's mean over all terms, however it was batched, and whether it was summed or averaged."""
    series = []
    for _, group in groupby(reads, key=lambda read: (read.step, read.weights)):
        batches = {read.offset: read for read in reversed(list(group))}.values()  # a batch's loss may be read twice
        means = [(read.value or 0) / (read.terms if read.summed else 1) for read in batches]
        series.append(float(np.average(means, weights=[read.terms for read in batches])))
    return series


def _uncertain(trace: Trace, problem: str, reads: list[MetricRead]) -> TwinrunError:
    values = {own_line(read.location): read.value for read in reads if read.step == reads[-1].step}
    seen = listing((f"{value:.4g} at {line}" for line, value in values.items()), 5)
    return TwinrunError(f"{trace.command} {problem}{f' (it computes {seen})' * bool(seen)}. {_advice(trace)}")


def _advice(trace: Trace) -> str:
    labelled = _LABELLED_NUMBER.findall("\n".join(_output(trace, log)[-3000:] for log in reversed(_LOGS)))
    patterns = dict.fromkeys(label + re.sub(" +", " +", gap) + r"(\S+)" for label, gap in reversed(labelled))
    if not patterns:
        return "Let it print its score, and name that as in --metric 'loss: (\\S+)'."
    choices = " or ".join(f"--metric {shlex.quote(pattern)}" for pattern in list(patterns)[:5])
    return f"Name the score with {choices}, and add --higher-is-better if it is."


def _output(trace: Trace, log: str) -> str:
    return (trace.folder / log).read_text(errors="replace")


def _words(pattern: str) -> set[str]:
    return set(re.findall(r"[a-z][a-z\d]*", re.sub(r"\\.", " ", re.sub(r"²|\\?\^2", "2", pattern)).lower()))
