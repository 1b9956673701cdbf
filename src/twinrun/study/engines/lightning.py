"""One ordinary run per seed, for the settings that the other engines do not cover."""

import tempfile
from pathlib import Path

import numpy as np

from twinrun.data.split import make_split
from twinrun.data.table import Table
from twinrun.settings import Settings
from twinrun.study.problems import Curves
from twinrun.training.fit import fit_in_memory
from twinrun.training.result import Result
from twinrun.training.runs import Audience, start_run


def train_seed(table: Table, settings: Settings) -> Curves:
    if settings.trainer.devices > 1:  # DDP's processes meet through a folder
        with tempfile.TemporaryDirectory() as folder:
            result = start_run(settings, Path(folder), Audience()).result
    else:
        result = Result(task=table.task)
        fit_in_memory(settings, make_split(table, settings), result, threads=1)
    if result.status != "completed":
        failed = np.full((1, 1), np.nan)
        return Curves(failed, failed)
    accuracy = result.history.get("val/accuracy")
    return Curves(np.array([result.losses]), np.array([accuracy]) if accuracy else None)
