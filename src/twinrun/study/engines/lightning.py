"""One ordinary run per seed, for the settings that the other engines do not cover."""

import tempfile
from pathlib import Path

import numpy as np

from twinrun.data.split import make_split
from twinrun.data.table import Table
from twinrun.settings import Settings
from twinrun.study.problems import Outcomes
from twinrun.training.fit import fit_in_memory
from twinrun.training.result import METRICS, Result
from twinrun.training.runs import RunListener, start_run


def train_seed(table: Table, settings: Settings) -> Outcomes:
    if settings.trainer.distributed:  # DDP's processes meet through a folder
        with tempfile.TemporaryDirectory() as folder:
            result = start_run(settings, Path(folder), RunListener()).result
    else:
        result = Result(task=table.task)
        fit_in_memory(settings, make_split(table, settings), result, threads=1, test=bool(settings.data.test_size))
    if result.status != "completed":
        result = Result(task=table.task)
    failed, names = [np.nan], METRICS[table.task]
    return Outcomes(
        [settings.seed],
        result.updates,
        np.array([result.losses or failed]),
        {name: np.array([result.history.get(f"val/{name}", failed * len(result.losses or failed))]) for name in names},
        {name: np.array([result.test.get(name, np.nan)]) for name in names},
    )
