"""python -m benchmarks.recording: what recording and a whole diff cost, against running the scripts."""

import re
import statistics
from itertools import count
from pathlib import Path

from benchmarks.measure import ROOT, python, scratch_folder, seconds, show

SCRIPT, CNN = ROOT / "benchmarks/plain_script.py", ROOT / "benchmarks/plain_cnn.py"
LOOP = """
import resource, sys
from benchmarks.plain_loop import plain_loop
plain_loop(epochs=int(sys.argv[1]), shuffle=sys.argv[2] == "shuffle")
print("memory", resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""
numbers = count()


def record(command: str) -> Path:
    folder = Path(f"trace{next(numbers)}")
    python("-m", "twinrun", "record", command, "--out", folder)
    return folder


def training_seconds(output: str) -> float:
    return float(re.findall(r"training took (\S+)", output)[0])


def overhead(script: Path) -> None:
    pairs = [((record(str(script)) / "stdout.log").read_text(), python(script)) for _ in range(3)]
    recorded, plain = (statistics.median(map(training_seconds, side)) for side in zip(*pairs, strict=True))
    show(f"{script.name}: training time, recorded / not", recorded, plain)


def growth() -> None:
    short, long = (record(f"loop.py {epochs} shuffle") for epochs in (100, 1000))
    sizes = [sum(path.stat().st_size for path in folder.iterdir()) for folder in (long, short)]
    memory = [int((folder / "stdout.log").read_text().split()[-1]) / 1024 for folder in (long, short)]
    times = [
        float(re.findall(r'"seconds":([\d.]+)', (folder / "events.jsonl").read_text())[-1]) for folder in (long, short)
    ]
    show("24,000 / 2,400 updates: time", *times)
    show(
        f"24,000 / 2,400 updates: disk ({sizes[0] / 24_000:.0f} bytes an update)", sizes[0] / 1e6, sizes[1] / 1e6, "MB"
    )
    show("24,000 / 2,400 updates: peak memory", *memory, "MB")


def whole_diff() -> None:
    both = seconds(lambda: [python("loop.py", 417, order) for order in ("fixed", "shuffle")])
    diff = seconds(lambda: python("-m", "twinrun", "diff", "loop.py 417 fixed", "loop.py 417 shuffle", ok=(1,)))
    show("diff of two 10,008-update scripts / running both", diff, both)


if __name__ == "__main__":
    with scratch_folder():
        Path("loop.py").write_text(LOOP)
        overhead(SCRIPT)
        overhead(CNN)
        whole_diff()
        growth()
