"""python -m benchmarks.mutations [CHANGES [RESPELLINGS [FIRST_SEED]]]: does diff clear a real change, or flag none?

tests/diagnosis/mutations.py makes the scripts. They run in this process, as even a fork would take most of the time.
"""

import os
import runpy
import sys
from collections import Counter
from contextlib import redirect_stdout, suppress
from pathlib import Path
from unittest import mock

os.environ["OMP_NUM_THREADS"] = "1"

import torch._dynamo  # noqa: F401  (the first optimizer would import it, in the midst of a recording)

from benchmarks.measure import scratch_folder
from tests.diagnosis.mutations import twins
from twinrun.diagnosis import timing
from twinrun.diagnosis.investigate import investigate
from twinrun.diagnosis.sources import parse_source
from twinrun.recording import launch
from twinrun.recording.command import Command
from twinrun.recording.options import Assignment, Options
from twinrun.recording.recorder.session import Session


class Stopped(BaseException):
    """By a limit."""


def run_here(command: Command, folder: Path, options: Options, *_: object) -> int:
    session = Session(Assignment(str(folder.absolute()), str(Path.cwd()), options))
    session.wait_for_launcher = mock.Mock(side_effect=Stopped)
    (folder / "stderr.log").touch()
    with (folder / "stdout.log").open("w") as log, redirect_stdout(log), suppress(Stopped):
        session.start()
        names = runpy.run_path(str(Path(command.arguments[0]).absolute()))  # noqa: F841  (they live to the end)
        session.end("finished")
    return 0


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
    changes, respellings, first = [*map(int, sys.argv[1:]), *(500, 100, 0)[len(sys.argv) - 1 :]]
    with mock.patch.object(launch, "run", run_here), mock.patch.object(timing, "is_plainly_slower", lambda *_: False):
        for real, count, what in ((True, changes, "real changes found"), (False, respellings, "respellings cleared")):
            kinds: Counter[str] = Counter()
            right = sum(is_right(seed, real, kinds) for seed in range(first, first + count))
            print(f"{right} of {count} {what}: {dict(kinds)}", flush=True)
