"""How long the runs take, and where the slower one's time goes."""

import importlib.util
import json
import math
from dataclasses import replace
from pathlib import Path

import numpy as np

from twinrun.diagnosis.findings import TimedLine, Timing
from twinrun.diagnosis.sources import Source
from twinrun.recording.options import PROFILE, Options
from twinrun.recording.trace import Trace

_WARM_UP = 200  # updates
_STRETCHES = 8
_MOST_LINES = 8
_SLOWER, _SECONDS_LOST = 1.5, 0.25  # per update, and in all: from here on a profile is worth another run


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


def is_plainly_slower(of_a: Timing, of_b: Timing) -> bool:
    own, other = (timing.data + timing.compute + timing.rest for timing in (of_a, of_b))
    return own > _SLOWER * other and of_a.seconds * (1 - other / own) > _SECONDS_LOST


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
