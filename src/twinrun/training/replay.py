"""Repeat a stored run without touching its folder, for the recorder: python -m twinrun.training.replay RUN

The caller has checked that the run is trusted. It prints one line if the replay does not match the stored history.
"""

import sys
from pathlib import Path

from twinrun.data.sources import load_table
from twinrun.data.split import make_split
from twinrun.training.fit import fit_in_memory
from twinrun.training.folder import RunFolder
from twinrun.training.result import Result
from twinrun.training.runs import check_table


def replay(folder: RunFolder) -> str | None:
    settings, stored, environment = folder.read_settings(), folder.read_result(), folder.read_environment()
    table = load_table(settings.data)
    check_table(stored, table, settings)
    if stored.status in ("running", "interrupted"):
        settings = settings.changed({"trainer.max_epochs": stored.epochs[-1] + 1})
    result = Result(task=table.task)
    fit_in_memory(settings, make_split(table, settings), result, environment.threads if environment else None)
    for epoch, (then, now) in enumerate(zip(stored.losses, result.losses + [None] * len(stored.losses), strict=False)):
        if then != now:
            return (
                f"The replay of {folder.path} does not match its stored history, from epoch {epoch} "
                f"({now} against {then}), so this verdict is about the replay. Has the machine or a library changed?"
            )
    return None


if __name__ == "__main__":
    if mismatch := replay(RunFolder.open(Path(sys.argv[1]))):
        print(mismatch)
