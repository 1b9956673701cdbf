"""What the benchmarks share. Each prints ratios to a baseline that it measures in the same run."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def seconds(work: Callable[[], object], clock: Callable[[], float] = time.perf_counter) -> float:
    started = clock()
    work()
    return clock() - started


def medians(
    *works: Callable[[], object], repeats: int = 3, clock: Callable[[], float] = time.perf_counter
) -> list[float]:
    """Take turns, so that a slow spell of the machine hits all alike."""
    rounds = [[seconds(work, clock) for work in works] for _ in range(repeats)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def python(*arguments: object, ok: tuple[int, ...] = (0,)) -> str:
    environment = os.environ | {"PYTHONPATH": str(ROOT), "MPLBACKEND": "Agg"}
    done = subprocess.run([sys.executable, *map(str, arguments)], env=environment, capture_output=True, text=True)
    if done.returncode not in ok:
        raise RuntimeError(done.stderr)
    return done.stdout


def peak_megabytes(code: str) -> float:
    """Run code in a new process, and return its peak memory. Linux only."""
    report = "print(next(l.split()[1] for l in open('/proc/self/status') if l.startswith('VmHWM')))"
    return int(python("-c", f"{code}\n{report}").split()[-1]) / 1024


def show(what: str, ours: float, baseline: float, unit: str = "s") -> None:
    print(f"{what:<62}{ours:>10.4g} / {baseline:.4g} {unit} = {ours / baseline:.2f}x", flush=True)


@contextmanager
def scratch_folder() -> Iterator[None]:
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        yield
