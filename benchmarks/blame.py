"""python -m benchmarks.blame: the trials that one culprit takes, and warm starts against cold ones."""

import random
import shutil
import statistics
from contextlib import closing
from itertools import count
from pathlib import Path

import twinrun
from benchmarks.measure import ROOT, medians, scratch_folder, show
from twinrun.recording.command import Command
from twinrun.recording.launch import Starter, cold_start, record
from twinrun.recording.options import Options
from twinrun.recording.warm import WarmStarts

# Every constant is in a hunk of its own, and diff cannot follow the lookup, so the search gets no first guess.
TRAINING = """
import torch
torch.manual_seed(0)
model = torch.nn.Linear(3, 1)
optimizer = torch.optim.SGD(model.parameters(), 0.1 * globals()["c{culprit}"])
for _ in range(200):
    optimizer.zero_grad()
    model(torch.randn(8, 3)).square().mean().backward()
    optimizer.step()
"""
numbers = count()


def runs_for(changes: int, culprit: int) -> tuple[int, int]:
    for name, value in (("a.py", 1), ("b.py", 2)):
        constants = "".join(f"c{n} = {value}\n# between {n} and {n + 1}\n" for n in range(changes))
        Path(name).write_text(constants + TRAINING.format(culprit=culprit))
    found = twinrun.blame("a.py", "b.py")
    assert (found.changes, [own.b for own in found.culprits]) == (changes, [f"c{culprit} = 2"])
    return found.trials, found.reruns


def twenty_seeds(starter: Starter) -> None:
    for seed in range(20):
        for script in ("by_hand.py", "with_loader.py"):
            record(Command.parse(script), Path(str(next(numbers))), Options(seed_shift=seed), starter=starter)


def warm_seeds() -> None:
    with closing(WarmStarts()) as starter:
        twenty_seeds(starter)


if __name__ == "__main__":
    with scratch_folder():
        for changes in (64, 128):
            places = [0, changes - 1, *random.Random(0).sample(range(changes), 3)]
            trials, reruns = zip(*(runs_for(changes, place) for place in places), strict=True)
            print(f"one culprit among {changes} changes: {statistics.median(trials)} trials, at most {max(trials)}")
            print(f"  and at most {max(reruns)} reruns to explain it")
    with scratch_folder():
        shutil.copytree(ROOT / "examples", ".", dirs_exist_ok=True)
        show(
            "20 seeds of both examples: cold / warm", *medians(lambda: twenty_seeds(cold_start), warm_seeds, repeats=1)
        )
