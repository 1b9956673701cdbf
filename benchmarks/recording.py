"""python -m benchmarks.recording: what recording costs, against running the scripts. Linux only."""

import json
import os
import re
import statistics
import subprocess
import sys
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from benchmarks.measure import ROOT, scratch_folder, show

LOADS = ROOT / "benchmarks/loads"
numbers = count()


@dataclass
class Usage:
    """Of a process and all that it started."""

    output: str
    seconds: float  # of CPU time
    megabytes: float  # the peak of the largest


def run(*arguments: object) -> Usage:
    environment = os.environ | {"PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1"}
    command = [sys.executable, *map(str, arguments)]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        output = process.stdout.read().decode()
        _, status, usage = os.wait4(process.pid, 0)
    assert os.waitstatus_to_exitcode(status) in (0, 1), command
    return Usage(output, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def plain(load: str) -> Usage:
    return run(*f"{LOADS}/{load}".split())


def record(load: str) -> tuple[Usage, Path]:
    folder = Path(f"trace{next(numbers)}")
    usage = run("-m", "twinrun", "record", f"{LOADS}/{load}", "--out", folder)
    usage.output = (folder / "stdout.log").read_text()
    return usage, folder


def diff(a: object, b: object) -> tuple[Usage, dict]:
    usage = run("-m", "twinrun", "diff", a, b, "--json")
    return usage, json.loads(usage.output)


def training_seconds(usage: Usage) -> float:
    return float(re.findall(r"training took (\S+)", usage.output)[0])


def megabytes_in(folder: Path) -> float:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) / 1e6


def overhead(load: str, repeats: int) -> None:
    pairs = [(record(load)[0], plain(load)) for _ in range(repeats)]
    recorded, alone = (statistics.median(map(training_seconds, side)) for side in zip(*pairs, strict=True))
    show(f"{load}: training time, recorded / not", recorded, alone)


def wide_forward() -> None:
    load = "wide_forward.py ReLU"
    show(f"{load}: peak memory, recorded / not", record(load)[0].megabytes, plain(load).megabytes, "MB")


def long_evaluation() -> None:
    load = "long_evaluation.py"
    show(f"{load}: peak memory, recorded / not", record(load)[0].megabytes, plain(load).megabytes, "MB")


def chatty() -> None:
    traces = [[record(f"chatty.py {lines}")[1] for _ in "ab"] for lines in (80_000, 0)]
    times = [statistics.median(diff(*pair)[0].seconds for _ in range(3)) for pair in traces]
    show("diff of two traces, 80,000 printed lines / one", *times)


def growth() -> None:
    (long, long_folder), (short, short_folder) = (record(f"bare_loop.py {epochs} shuffle") for epochs in (1000, 100))
    sizes = megabytes_in(long_folder), megabytes_in(short_folder)
    show("24,000 / 2,400 updates: time", training_seconds(long), training_seconds(short))
    show(f"24,000 / 2,400 updates: disk ({sizes[0] * 1e6 / 24_000:.0f} bytes an update)", *sizes, "MB")
    show("24,000 / 2,400 updates: peak memory", long.megabytes, short.megabytes, "MB")


if __name__ == "__main__":
    with scratch_folder():
        overhead("bare_loop.py 100", repeats=5)
        overhead("cnn.py", repeats=3)
        for measurement in (wide_forward, long_evaluation, chatty, growth):
            measurement()
