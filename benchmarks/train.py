"""python -m benchmarks.train [SCRIPT]: the command against a plain script, and `fit` against a plain loop."""

import sys
from contextlib import redirect_stderr
from io import StringIO
from itertools import count
from pathlib import Path

from benchmarks.measure import ROOT, medians, python, scratch_folder, show
from benchmarks.plain_loop import plain_loop
from twinrun.common.files import make_folder
from twinrun.settings import Settings
from twinrun.tables.sources import load_table
from twinrun.tables.split import make_split
from twinrun.training.fit import fit
from twinrun.training.folder import RunFolder
from twinrun.training.result import Result

numbers = count()


def fit_default() -> None:
    settings = Settings()
    split = make_split(load_table(settings.data), settings)
    with redirect_stderr(StringIO()):
        fit(RunFolder(make_folder(Path(str(next(numbers))))), settings, split, Result(), True)


if __name__ == "__main__":
    script = Path(sys.argv[1]).resolve() if len(sys.argv) > 1 else ROOT / "benchmarks/plain_script.py"
    with scratch_folder():
        show(
            "twinrun train / plain script, whole process",
            *medians(lambda: python("-m", "twinrun", "train"), lambda: python(script)),
        )
        show("fit / plain DataLoader loop", *medians(fit_default, plain_loop, repeats=5))
