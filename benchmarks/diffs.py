"""python -m benchmarks.diffs [REPEATS]: a whole diff against running both scripts, by the clock, on one thread."""

import json
import os
import sys
from functools import partial

from benchmarks.measure import ROOT, medians, python, scratch_folder, show

LOADS = ROOT / "benchmarks/loads"
# What is measured, the two sides, and the step at which they part.
CASES = [
    ("A residual network for 30 epochs, with another input scale", "resnet.py 0.25", "resnet.py 0.225", 1),
    ("Two short trainings of 100 million weights", "wide.py ReLU", "wide.py Tanh", 1),
    ("30,000 updates that part at update 20,001", "late.py 1", "late.py 1.1", 20_001),
    ("Two equal runs of 9,600 updates", "bare_loop.py 400", "bare_loop.py 400", None),
]


def diff(sides: list[str], step: int | None) -> None:
    found = json.loads(python("-m", "twinrun", "diff", *(f"{LOADS}/{side}" for side in sides), "--json", ok=(0, 1)))
    assert found["first_divergent_step"] == step


def run_both(sides: list[str]) -> None:
    for side in sides:
        script, *arguments = side.split()
        python(LOADS / script, *arguments)


if __name__ == "__main__":
    os.environ["OMP_NUM_THREADS"] = "1"
    repeats = int(sys.argv[1]) if sys.argv[1:] else 3
    with scratch_folder():
        for what, *sides, step in CASES:
            show(what, *medians(partial(diff, sides, step), partial(run_both, sides), repeats=repeats))
