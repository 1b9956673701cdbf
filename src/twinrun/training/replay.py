"""Repeat a stored run, and leave its folder alone: python -m twinrun.training.replay RUN [SEED_SHIFT]

The caller has checked that the run is trusted. For diff, it prints one line if the replay does not match the stored
history. For compare, which gives a shift, it prints each validation loss.
"""

import math
import sys
from pathlib import Path

from twinrun.settings import MAX_SEED
from twinrun.tables.split import make_split
from twinrun.training.consistency import reread_table
from twinrun.training.fit import fit_in_memory
from twinrun.training.folder import RunFolder
from twinrun.training.result import Result


def replay(folder: RunFolder, seed_shift: int = 0) -> Result:
    stored, environment = folder.read_result(), folder.read_environment()
    settings, table = reread_table(folder, folder.read_settings())
    settings = settings.changed({"seed": (settings.seed + seed_shift) % (MAX_SEED + 1)})
    if stored.status in ("running", "interrupted") and stored.losses:
        settings = settings.changed({"trainer.max_epochs": stored.epochs[-1] + 1})
    result = Result(task=table.task)
    fit_in_memory(settings, make_split(table, settings), result, environment.threads if environment else None)
    return result


def _report_mismatch(folder: RunFolder) -> None:
    stored, losses = folder.read_result(), replay(folder).losses
    for epoch, then, now in zip(stored.epochs, stored.losses, losses + [None] * len(stored.losses), strict=False):
        if then != now:
            print(
                f"The replay of {folder.path} does not match its stored history, from epoch {epoch} "
                f"({now} against {then}), so this verdict is about the replay. Has the machine or a library changed?"
            )
            return


def _report_losses(folder: RunFolder, seed_shift: int) -> None:
    result = replay(folder, seed_shift)
    for loss in result.losses if result.status == "completed" else [math.nan]:
        print(f"val/loss {loss!r}")


if __name__ == "__main__":
    run = RunFolder.open(Path(sys.argv[1]))
    if sys.argv[2:]:
        _report_losses(run, int(sys.argv[2]))
    else:
        _report_mismatch(run)
