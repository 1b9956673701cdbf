"""python -m benchmarks.mutations [CHANGES [RESPELLINGS [FIRST_SEED]]]: does diff clear a real change, or flag none?

tests/diagnosis/mutations.py makes the scripts. They start in forks, with torch loaded.
"""

import os
import sys
from collections import Counter
from pathlib import Path

os.environ["OMP_NUM_THREADS"] = "1"

from benchmarks.measure import scratch_folder
from tests.diagnosis.forked import warm_starts
from tests.diagnosis.mutations import twins
from twinrun.diagnosis.investigate import investigate
from twinrun.diagnosis.sources import parse_source
from twinrun.trace.options import Options


def is_right(seed: int, real: bool, kinds: Counter[str]) -> bool:
    scripts = twins(seed, real)
    with scratch_folder():
        Path("a.py").write_text(scripts.a)
        Path("b.py").write_text(scripts.b)
        judgement = investigate(parse_source("a.py"), parse_source("b.py"), Path(), Options(), lambda _: None).judgement
    kinds[judgement.causes[0].kind if judgement.causes else judgement.verdict] += 1
    if (judgement.verdict == "different") != real:
        print(f"  seed {seed}: {judgement.verdict} for {scripts.description}", *judgement.causes[:1], flush=True)
    return (judgement.verdict == "different") == real


if __name__ == "__main__":
    changes, respellings, first = [*map(int, sys.argv[1:]), *(500, 150, 0)[len(sys.argv) - 1 :]]
    with warm_starts():
        for real, count in ((False, respellings), (True, changes)):
            kinds: Counter[str] = Counter()
            right = sum(is_right(seed, real, kinds) for seed in range(first, first + count))
            print(
                f"{right} of {count} {'real changes found' if real else 'respellings cleared'}: {dict(kinds)}",
                flush=True,
            )
