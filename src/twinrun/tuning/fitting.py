"""Train an ensemble on a table in memory, with or without a search, and leave no files."""

import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from twinrun.comparing.engines.choice import choose_engine
from twinrun.comparing.parallel import run_each
from twinrun.comparing.store import stack_curves
from twinrun.errors import TwinrunError
from twinrun.kernel.problems import Outcomes
from twinrun.settings import Settings
from twinrun.tables.encoder import Encoder
from twinrun.tables.split import checked_partition
from twinrun.tables.table import Table
from twinrun.training.config.app import App
from twinrun.training.config.overrides import key_of
from twinrun.training.result import LOSS
from twinrun.training.trained import TrainedModel
from twinrun.tuning.design import plan_search
from twinrun.tuning.jobs import BlockTrainer, Job, finite_members
from twinrun.tuning.search import run_search
from twinrun.tuning.space import Space
from twinrun.tuning.standings import best_epoch
from twinrun.tuning.store import block_size

Reader = Callable[[Settings], Table]
# The table does not come from a file, and every row is there to learn from.
_FIXED = {"data": "table", "data.path": "X", "data.test_size": "0.0"}
_TRAIN_SIZE = "data.train_size=0.9"  # without a search, the validation rows choose only the epoch


def fit_recipe(read: Reader, overrides: Sequence[str], seed: int) -> TrainedModel:
    """Train one block of seeds with the recipe that a search would try first."""
    space = _space((_TRAIN_SIZE, *_with_fixed(overrides)))
    table = read(space.start)
    if not (recipes := space.recipes(table)):
        raise TwinrunError("A setting with several values needs a search. Give seconds or trials.")
    settings = replace(space.settings(recipes[0]), seed=seed)
    table = table.encoded_as(settings.data)
    checked_partition(table, settings)
    engine = choose_engine("auto", [(settings, table)], LOSS[table.task])
    trainer = BlockTrainer(table, engine, refits=bool(table.times))
    job = Job(0, settings, range(seed, seed + block_size(engine)), "final")
    if trainer.refits:
        curves = stack_curves([own.losses for own in _train(trainer, replace(job, stage="round"))])
        job = replace(job, stage="refit", epochs=best_epoch(curves) + 1)
    if not (members := finite_members(_train(trainer, job))):
        raise TwinrunError("Training diverged on every seed. Try a lower optimizer.lr.")
    return TrainedModel.build(settings, Encoder.fit(table, slice(None)), members, Path("The model"))


def fit_search(
    read: Reader, overrides: Sequence[str], seed: int, seconds: float | None, trials: int | None, threads: int
) -> TrainedModel:
    began = time.time()
    search, space, table = plan_search(App(), [*_with_fixed(overrides), f"seed={seed}"], seconds, trials, read)
    with tempfile.TemporaryDirectory() as folder:
        run_search(search, space, table, Path(folder), threads, None, began, None)
        return TrainedModel.open(Path(folder), trust=True, how="")


def _with_fixed(overrides: Sequence[str]) -> tuple[str, ...]:
    for key in map(key_of, overrides):
        if key in (*_FIXED, "data.target", "data.task", "seed"):
            raise TwinrunError(f"An estimator takes no {key}. It learns y from all of X, and has random_state.")
    return (*(f"{key}={value}" for key, value in _FIXED.items()), *overrides)


@lru_cache(maxsize=16)
def _space(overrides: tuple[str, ...]) -> Space:
    """Hydra takes about as long to compose the configs as a small table takes to train."""
    return Space(App(), overrides)


def _train(trainer: BlockTrainer, job: Job) -> list[Outcomes]:
    """Train as a search does, so that Ctrl-C stops the kernel."""
    stop, outcomes = np.zeros(1, np.bool_), list[Outcomes]()
    run_each(
        lambda own: trainer.train(own, stop), iter([job]), trainer.engine, 1, outcomes.extend, lambda: stop.fill(True)
    )
    return outcomes
