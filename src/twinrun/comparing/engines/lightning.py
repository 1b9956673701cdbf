"""One ordinary run per seed, for the settings that the other engines do not cover."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from twinrun.kernel.problems import Outcomes, Weights
from twinrun.settings import Settings, Task
from twinrun.tables.split import Split, make_split
from twinrun.tables.table import Table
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
    return _outcomes(result, settings)


def train_split(split: Split, settings: Settings, task: Task, keep_weights: bool) -> Outcomes:
    """Train on rows that the caller has divided and encoded."""
    result = Result(task=task)
    model = fit_in_memory(settings, split, result, threads=1, test=keep_weights)
    return _outcomes(result, settings, [model.mlp.cpu().float().state_dict()] if keep_weights else [])


def _outcomes(result: Result, settings: Settings, weights: Sequence[Weights] = ()) -> Outcomes:
    if result.status != "completed":
        result = Result(task=result.task)
    failed, names = [np.nan], METRICS[result.task]
    return Outcomes(
        [settings.seed],
        result.updates,
        np.array([result.losses or failed]),
        {name: np.array([result.history.get(f"val/{name}", failed * len(result.losses or failed))]) for name in names},
        {name: np.array([result.test.get(name, np.nan)]) for name in names},
        weights,
    )
