"""How long the runs take, and where the slower one's time goes."""

import importlib.util
import json
import math
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from twinrun.diagnosis.facts import other
from twinrun.diagnosis.findings import TimedLine, Timing
from twinrun.diagnosis.reruns import Reruns
from twinrun.diagnosis.sources import Source
from twinrun.errors import TwinrunError
from twinrun.recording.options import PROFILE, Options
from twinrun.recording.trace import Trace

_WARM_UP = 200  # updates
_STRETCHES = 8
_MOST_LINES = 8
_STANDARD_ERRORS = 3.5  # of eight stretches each. Chance alone gives a wider gap in under 1% of diffs
_TESTED = (1.1, 0.1)  # an update takes so many times as long, and so many seconds are lost: that is worth short reruns
_PROFILED = (1.5, 0.25)  # and this is worth a run under the profiler
_SHORT_SECONDS = 0.3
_FEWEST_UPDATES = 20
_MOST_UPDATES = 800


def times_of(recorded: tuple[Trace, Trace], reruns: Reruns, tests_speed: bool) -> tuple[Timing, Timing]:
    """A machine's speed drifts between two runs. So an update costs more only if reruns in both orders say so too."""
    common = min(len(trace.steps) for trace in recorded)
    if not common:
        return Timing(round(reruns.seconds["A"], 4), 0, 0, 0), Timing(round(reruns.seconds["B"], 4), 0, 0, 0)
    times = {name: timing_of(trace, common) for name, trace in zip("AB", recorded, strict=True)}
    slow, fast = sorted("AB", key=lambda name: -times[name].each)
    can_run = all(source.command for source in reruns.sources.values())
    if tests_speed and can_run and _seems_slower(times[slow], times[fast], *_TESTED):
        with suppress(TwinrunError):  # the verdict stands without it
            depth = min(max(round(_SHORT_SECONDS * 1e6 / times[slow].each), _FEWEST_UPDATES), _MOST_UPDATES, common)
            # On a busy machine, chance often gives a tenth more. So a large gap must show again at about half its size.
            ratio = float(np.clip(math.sqrt(times[slow].each / (times[fast].each or 1)), _TESTED[0], _PROFILED[0]))
            if all(_ratio_again(reruns, order, slow, depth) > ratio for order in ("BA", "AB")):
                times[slow] = replace(times[slow], costs_more=True)
            if times[slow].costs_more and _seems_slower(times[slow], times[fast], *_PROFILED):
                reruns.say(f"running {slow} under a profiler")
                folder = reruns.folder / f"{slow.lower()}-profile"
                times[slow] = profiled(times[slow], reruns.sources[slow], folder, reruns.options)
    return times["A"], times["B"]


def timing_of(trace: Trace, common: int) -> Timing:
    """The first updates pay for lazy imports, and for being recorded closely. Time both runs over like ones."""
    steps = trace.steps[_WARM_UP:] if common > 2 * _WARM_UP else trace.steps[min(3, common - 1) : common]
    micros = np.array([step.micros for step in steps])
    data, compute, rest = micros.mean(axis=0).round(1).tolist()
    # A busy machine slows whole stretches of a run, so the error is taken from the means of stretches.
    means = [stretch.mean() for stretch in np.array_split(micros.sum(axis=1), min(_STRETCHES, len(micros)))]
    noise = float(np.std(means, ddof=1)) / math.sqrt(len(means)) if len(means) > 2 else data + compute + rest
    seconds = round((data + compute + rest) * len(trace.steps) / 1e6, 4)
    return Timing(seconds, data, compute, rest, noise=round(noise, 1))


def _seems_slower(slow: Timing, fast: Timing, ratio: float, seconds: float) -> bool:
    is_beyond_noise = slow.each - fast.each > _STANDARD_ERRORS * math.hypot(slow.noise, fast.noise)
    if slow.each > _STANDARD_ERRORS * fast.each:  # a few slow updates, as of an evaluation, look like noise
        is_beyond_noise = True
    return is_beyond_noise and slow.each > ratio * fast.each and slow.seconds * (1 - fast.each / slow.each) > seconds


def _ratio_again(reruns: Reruns, order: str, slow: str, depth: int) -> float:
    traces = {name: reruns.timed(name, depth + reruns.offset) for name in order}
    costs = {name: timing_of(trace, len(trace.steps)).each for name, trace in traces.items()}
    return costs[slow] / (costs[other(slow)] or 1)


def profiled(timing: Timing, source: Source, folder: Path, options: Options) -> Timing:
    """Run a side under the profiler. If that saw only the start of the run, its seconds are scaled to the whole."""
    spec = importlib.util.find_spec("pyinstrument")
    assert spec is not None
    profiling = Options(options.max_steps, options.timeout and 2 * options.timeout, profiler=spec.origin)
    source.profile(folder, profiling)
    lines: list[TimedLine] = []
    for path in folder.glob(f"process-*/{PROFILE}"):
        found = json.loads(path.read_text())
        scale = max(timing.seconds / found["seconds"], 1) if found["stopped"] and found["seconds"] else 1
        lines += [TimedLine(line["where"], line["what"], round(scale * line["seconds"], 4)) for line in found["lines"]]
    # Ranks run side by side, so a line costs what it takes in the rank where it is slowest.
    slowest = {(line.where, line.what): line for line in sorted(lines, key=lambda line: line.seconds)}
    return replace(timing, lines=sorted(slowest.values(), key=lambda line: -line.seconds)[:_MOST_LINES])
