"""python -m benchmarks.mutations [CHANGES [RESPELLINGS [FIRST_SEED]]]: does diff find a real change at its step and
line, and clear a respelling? tests/diagnosis/mutations.py makes the scripts.
"""

import os
import sys
from collections import Counter
from pathlib import Path

os.environ["OMP_NUM_THREADS"] = "1"

from benchmarks.measure import scratch_folder
from tests.diagnosis.forked import quick_diff
from tests.diagnosis.mutations import twins


def faults(seed: int, real: bool) -> list[str]:
    scripts = twins(seed, real)
    with scratch_folder():
        Path("a.py").write_text(scripts.a)
        Path("b.py").write_text(scripts.b)
        causes = quick_diff(Path("out")).causes
    if wrong := scripts.faults(causes):
        found = [(cause.kind, cause.step, cause.where[:3]) for cause in causes]
        print(f"  seed {seed}: wrong {wrong} for {scripts.description} at {scripts.line}: {found}", flush=True)
    return wrong


if __name__ == "__main__":
    changes, respellings, first = [*map(int, sys.argv[1:]), *(100, 30, 0)[len(sys.argv) - 1 :]]
    for real, count, what in ((True, changes, "real changes"), (False, respellings, "respellings")):
        results = [faults(seed, real) for seed in range(first, first + count)]
        wrong = Counter(part for result in results for part in result)
        print(f"{results.count([])} of {count} {what} right. Wrong: {dict(wrong)}", flush=True)
