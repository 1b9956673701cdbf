"""python -m benchmarks.mutations: does diff find a real change at its step and line, and clear a respelling?

tests/diagnosis/mutations.py makes the scripts.
"""

import argparse
import os
from collections import Counter
from pathlib import Path

os.environ["OMP_NUM_THREADS"] = "1"

from benchmarks.measure import python, scratch_folder
from tests.diagnosis.forked import quick_diff
from tests.diagnosis.mutations import twins


def changes_no_bit() -> bool:
    """A factor of 1.001 leaves a bfloat16 number as it is. Plain runs of both scripts show whether that is all."""
    ending = "print([t.tolist() for own in (model, average) for t in own.state_dict().values()], score)"
    outputs = [python("-c", Path(name).read_text() + ending).splitlines()[-1] for name in ("a.py", "b.py")]
    return outputs[0] == outputs[1]


def faults(seed: int, real: bool, bfloat16: bool) -> list[str]:
    scripts = twins(seed, real, bfloat16)
    with scratch_folder():
        Path("a.py").write_text(scripts.a)
        Path("b.py").write_text(scripts.b)
        diagnosis = quick_diff(Path("out"))
        causes = diagnosis.causes
        if real and diagnosis.verdict == "identical" and changes_no_bit():
            print(f"  seed {seed}: {scripts.description} is rounded away, and changes no bit", flush=True)
            return []
    if wrong := scripts.faults(causes):
        found = [(cause.kind, cause.step, cause.where[:3]) for cause in causes]
        print(f"  seed {seed}: wrong {wrong} for {scripts.description} at {scripts.line}: {found}", flush=True)
    return wrong


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("changes", type=int, nargs="?", default=100)
    parser.add_argument("respellings", type=int, nargs="?", default=30)
    parser.add_argument("first_seed", type=int, nargs="?", default=0)
    parser.add_argument("--bfloat16", action="store_true", help="run the model under autocast")
    chosen = parser.parse_args()
    for real, count, what in ((True, chosen.changes, "real changes"), (False, chosen.respellings, "respellings")):
        seeds = range(chosen.first_seed, chosen.first_seed + count)
        results = [faults(seed, real, chosen.bfloat16) for seed in seeds]
        wrong = Counter(part for result in results for part in result)
        print(f"{results.count([])} of {count} {what} right. Wrong: {dict(wrong)}", flush=True)
