"""Score one block of seeds in every arm, with the plan's engine."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from twinrun.comparing.engines.script_scores import ScriptScore
from twinrun.comparing.engines.scripts import Scripts, run_seed
from twinrun.comparing.memory import CPU_BUDGET, GROUP
from twinrun.comparing.plan import Engine, Plan
from twinrun.comparing.store import BY_ARM_AND_SEED, SEEDS_WITH_CURVES, Scores, stack_curves
from twinrun.isolation.runs import Isolation
from twinrun.kernel.problems import Outcomes, Problems, at_best_epoch, stack_problems
from twinrun.recording.warm import WarmStarts
from twinrun.settings import DataSettings, Settings
from twinrun.tables.sizes import count_weights, layer_sizes
from twinrun.tables.sources import TableCache, without_batching
from twinrun.tables.table import Table
from twinrun.training.devices import choose_device

_GPU_BLOCK_BYTES = 2_000_000_000  # of encoded rows
_BLOCK_WORK = 3e9  # multiply-adds: a second or less, so that progress shows and little is lost
_BATCHED_WORK = 3e10  # torch's calls cost more, so they need more seeds to share them


def fast_engine(name: Engine) -> Callable[[Problems, Settings, NDArray[np.bool_], bool], Outcomes]:
    """Return an engine's `train_seeds`. The import waits until now, as Numba and torch take seconds to load."""
    if name == "kernel":
        from twinrun.comparing.engines.kernel import train_seeds
    else:
        from twinrun.comparing.engines.batched import train_seeds
    return train_seeds


class Worker:
    def __init__(
        self, plan: Plan, folder: Path, tables: TableCache | None = None, scripts: Scripts | None = None
    ) -> None:
        self.plan, self.folder, self.tables = plan, folder, tables or TableCache()
        self._scripts = scripts or Scripts()
        self._isolation = Isolation(self._scripts.out or folder, self._scripts.protection)
        self.first_scores: dict[int, ScriptScore] = {}  # for scripts: by arm
        self.starter = WarmStarts()
        self._stop, self._cancel = np.zeros(1, np.bool_), threading.Event()

    def stop(self) -> None:
        """Make the blocks that are under way end at once, with CancelledError."""
        self._stop[0] = True
        self._cancel.set()

    @cached_property
    def arms(self) -> list[tuple[Settings, Table]]:
        return [(arm.settings, self.tables.of(arm.settings)) for arm in self.plan.arms if arm.settings]

    @property
    def block_size(self) -> int:
        if self.plan.engine in ("lightning", "scripts"):
            return 1
        # A block holds each seed's encoding of the table. The engines divide it further, as their memory demands.
        on_gpu = any(choose_device(settings.trainer) == "cuda" for settings, _ in self.arms)
        fits = max(1, (_GPU_BLOCK_BYTES if on_gpu else CPU_BUDGET) // max(12 * t.rows * t.width for _, t in self.arms))
        work = 0
        for settings, table in self.arms:
            rows = self.tables.training_rows(settings)
            weights = count_weights(layer_sizes(settings, table))
            work += settings.updates(rows) * min(settings.data.batch_size, rows) * weights
        if self.plan.engine == "kernel":
            wanted = max(GROUP, min(256, int(_BLOCK_WORK / work)))
        else:
            wanted = 1024 if on_gpu else max(1, min(1024, int(_BATCHED_WORK / work)))
        return min(wanted, fits) // GROUP * GROUP or min(wanted, fits)

    def score(self, seeds: Sequence[int]) -> Scores:
        if self.plan.engine == "scripts":
            return self._run_scripts(seeds[0])
        problems: dict[DataSettings, list[Problems]] = {}
        trained: dict[Settings, Scores] = {}
        for settings, table in self.arms:
            if settings not in trained:
                trained[settings] = self._in_metric(self._train(settings, table, seeds, problems))
        return self._side_by_side([trained[settings] for settings, _ in self.arms])

    def _train(
        self, settings: Settings, table: Table, seeds: Sequence[int], problems: dict[DataSettings, list[Problems]]
    ) -> list[Outcomes]:
        if self.plan.engine == "lightning":
            from twinrun.comparing.engines.lightning import train_seed

            return [train_seed(table, replace(settings, seed=seeds[0]))]
        key = without_batching(settings).data
        if key not in problems:
            problems[key] = list(stack_problems(table, settings.data, seeds))
        return [fast_engine(self.plan.engine)(group, settings, self._stop, False) for group in problems[key]]

    def _in_metric(self, groups: list[Outcomes]) -> Scores:
        """Return one arm's scores in the plan's metric, in the order of the seeds."""
        metric, seeds = self.plan.metric, np.concatenate([group.seeds for group in groups])
        parts = [
            (
                group.val[metric][:, -1],
                at_best_epoch(group.val[metric], group.losses),
                group.test.get(metric, np.full(len(group.seeds), np.nan)),
                np.full(len(group.seeds), group.updates),
            )
            for group in groups
        ]
        order = seeds.argsort()
        final, best, test, updates = (np.concatenate(part)[None, order] for part in zip(*parts, strict=True))
        return Scores(seeds[order], final, best, test, updates, [stack_curves([g.val[metric] for g in groups])[order]])

    def _run_scripts(self, seed: int) -> Scores:
        arms = []
        logs = self.folder / "logs"
        for number, command in enumerate(self._scripts.commands):
            score, updates = run_seed(self.plan, command, seed, logs, self._isolation, self.starter, self._cancel)
            self.first_scores.setdefault(number, score)
            series = np.array([score.series if np.isfinite(score.series).all() else [np.nan]])
            best = series.max() if self.plan.higher_is_better else series.min()
            final, best, test, count = (np.array([[cell]]) for cell in (series[0, -1], best, np.nan, updates))
            arms.append(Scores(np.array([seed]), final, best, test, count, [stack_curves([series])]))
        return self._side_by_side(arms)

    def _side_by_side(self, arms: list[Scores]) -> Scores:
        seeds = arms[0].seeds
        kept = int((seeds < self.plan.first_seed + SEEDS_WITH_CURVES).sum())
        columns = {name: np.vstack([getattr(arm, name) for arm in arms]) for name in BY_ARM_AND_SEED}
        return Scores(seeds, curves=[arm.curves[0][:kept] for arm in arms], **columns)
