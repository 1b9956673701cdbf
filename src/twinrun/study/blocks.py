"""Score one block of seeds in every arm, with the plan's engine."""

import threading
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from twinrun.data.sources import load_table
from twinrun.data.split import count_training_rows
from twinrun.data.table import Table
from twinrun.settings import DataSettings, Settings
from twinrun.study.engines.choice import count_weights
from twinrun.study.plan import Plan
from twinrun.study.problems import Curves, Problems, stack_problems
from twinrun.study.store import SEEDS_WITH_CURVES, Scores, stack_curves

_BLOCK_BYTES = 100_000_000
_BLOCK_WORK = 3e9  # multiply-adds: a second or less, so that progress shows and little is lost


class Tables:
    """Arms that differ only in how they train share one reading of the file."""

    def __init__(self) -> None:
        self._read: dict[DataSettings, Table] = {}

    def of(self, settings: Settings) -> Table:
        training = ("shuffle", "batch_size", "drop_last", "num_workers", "loader", "passes_per_epoch", "train_size")
        key = replace(settings.data, **{name: getattr(DataSettings(), name) for name in training})
        if key not in self._read:
            self._read[key] = load_table(key)
        return self._read[key]


class Worker:
    def __init__(self, plan: Plan, folder: Path, tables: Tables | None = None) -> None:
        self.plan, self.folder, self.tables = plan, folder, tables or Tables()
        self.sources: dict[str, str] = {}  # for scripts: where each arm's score came from
        self._stop, self._cancel = np.zeros(1, np.bool_), threading.Event()

    def stop(self) -> None:
        """Make the blocks that are under way end at once. Their results are then worthless."""
        self._stop[0] = True
        self._cancel.set()

    @cached_property
    def arms(self) -> list[tuple[Settings, Table]]:
        return [(arm.settings, self.tables.of(arm.settings)) for arm in self.plan.arms if arm.settings]

    @property
    def block_size(self) -> int:
        if self.plan.engine in ("lightning", "scripts"):
            return 1
        work = sum(
            s.updates(count_training_rows(t, s)) * min(s.data.batch_size, t.rows) * count_weights(s, t)
            for s, t in self.arms
        )
        floats = max(3 * t.rows * t.width + 5 * count_weights(s, t) for s, t in self.arms)
        fits = max(1, _BLOCK_BYTES // (4 * floats))
        wanted = 1024 if self.plan.engine == "batched" else max(16, min(256, int(_BLOCK_WORK / work)))
        return min(wanted, fits) // 16 * 16 or fits

    def score(self, seeds: Sequence[int]) -> Scores:
        if self.plan.engine == "scripts":
            return self._run_scripts(seeds[0])
        problems: dict[tuple[int, float], list[Problems]] = {}
        trained: dict[Settings, Curves] = {}
        for settings, table in self.arms:
            if settings not in trained:
                trained[settings] = self._train(settings, table, seeds, problems)
        final, best, curves = [], [], []
        for settings, _ in self.arms:
            loss, accuracy = trained[settings].loss, trained[settings].accuracy
            series = accuracy if self.plan.metric == "accuracy" and accuracy is not None else loss
            series = np.sqrt(series) if self.plan.metric == "rmse" else series
            final.append(series[:, -1])
            best.append(series[np.arange(len(seeds)), loss.argmin(axis=1)])  # as in a run, the loss picks the epoch
            curves.append(series)
        updates = [
            [settings.updates(count_training_rows(table, settings))] * len(seeds) for settings, table in self.arms
        ]
        return self._scores(seeds, final, best, updates, curves)

    def _train(
        self, settings: Settings, table: Table, seeds: Sequence[int], problems: dict[tuple[int, float], list[Problems]]
    ) -> Curves:
        if self.plan.engine == "lightning":
            from twinrun.study.engines.lightning import train_seed

            return train_seed(table, replace(settings, seed=seeds[0]))
        if self.plan.engine == "kernel":
            from twinrun.study.engines.kernel import train_seeds
        else:
            from twinrun.study.engines.batched import train_seeds
        key = id(table), settings.data.train_size
        if key not in problems:
            problems[key] = list(stack_problems(table, settings.data.train_size, seeds))
        parts = [train_seeds(group, settings, self._stop) for group in problems[key]]
        order = np.concatenate([group.seeds for group in problems[key]]).argsort()
        accuracies = [part.accuracy for part in parts if part.accuracy is not None]
        return Curves(
            np.vstack([part.loss for part in parts])[order], np.vstack(accuracies)[order] if accuracies else None
        )

    def _run_scripts(self, seed: int) -> Scores:
        from twinrun.study.engines.scripts import run_seed

        final, best, updates, curves = [], [], [], []
        for arm in self.plan.arms:
            values, count, source = run_seed(self.plan, arm, seed, self.folder / "logs", self._cancel)
            self.sources.setdefault(arm.name, source)
            series = np.array([values if np.isfinite(values).all() else [np.nan]])
            final.append(series[:, -1])
            best.append(series.max(axis=1) if self.plan.higher_is_better else series.min(axis=1))
            updates.append([count])
            curves.append(series)
        return self._scores([seed], final, best, updates, curves)

    def _scores(
        self,
        seeds: Sequence[int],
        final: list[NDArray[np.float64]],
        best: list[NDArray[np.float64]],
        updates: list[list[int]],
        curves: list[NDArray[np.float64]],
    ) -> Scores:
        kept = sum(seed < self.plan.first_seed + SEEDS_WITH_CURVES for seed in seeds)
        with np.errstate(over="ignore"):
            stacked = [stack_curves([series[:kept]]) for series in curves]
        return Scores(np.array(seeds), np.array(final), np.array(best), np.array(updates), stacked)
