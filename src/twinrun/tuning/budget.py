"""What a trial will cost, and how much time is left for it."""

import time
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from twinrun.settings import Settings
from twinrun.tables.sizes import count_weights, layer_sizes
from twinrun.tuning.jobs import Job, Runner
from twinrun.tuning.store import START

_TRIAL_SHARE = 1 / 18  # of two cores' time, which leaves room for the recipes and a few rounds
_LARGEST_SHARE = 1 / 7  # which still leaves room for a few trials and the final runs
_SLACK = 1.2  # on the estimate for the final runs
_REPORT_SECONDS = 2.0  # seconds, to score the ensemble and write the report
_PROBE_SECONDS = 0.1  # seconds that a probe must spend on updates before its time means something


@dataclass
class Budget:
    """Estimate seconds as work times a rate. A probe measures the rate first, and finished jobs then refine it."""

    runner: Runner
    workers: int
    began: float  # by the wall clock: earlier by what was spent before a resume, and later by any compilation
    timed_seconds: float = 0.0
    timed_work: float = 0.0
    per_trial: float = np.inf  # the most seconds that one block of seeds should take

    @property
    def spent(self) -> float:
        return time.time() - self.began

    def make_room_for(self, recipes: Iterable[Settings]) -> None:
        """Set `per_trial`. On a large table, a few trials of these recipes' length do better than many short ones."""
        seconds = (self.runner.search.seconds or np.inf) * min(self.workers, 2)
        wanted = _SLACK * max(map(self.estimate, recipes), default=0)
        self.per_trial = min(max(wanted, _TRIAL_SHARE * seconds), _LARGEST_SHARE * seconds)

    def probe(self) -> tuple[float, float, float]:
        """Time ever longer runs until one is measurable.

        Return the seconds that it took to load or compile the engine, and that run's seconds and work, less those of a
        single update.
        """
        start, seeds = self.runner.search.start, self.runner.search.final_seeds[0]

        def timed(steps: int) -> tuple[float, float]:
            job, started = Job(START, start.changed({"trainer.max_steps": steps}), seeds), time.time()
            self.runner.train(job, np.zeros(1, np.bool_))
            return time.time() - started, self._work(job.settings)

        loading, _ = timed(1)
        least_seconds, least_work = timed(1)
        for power in range(2, 9):
            seconds, work = timed(4**power)
            if seconds - least_seconds > max(_PROBE_SECONDS, least_seconds) and work > least_work:
                return loading, seconds - least_seconds, work - least_work
        return loading, seconds, work

    def excess(self, settings: Settings) -> float:
        """Return the estimated time, divided by a trial's allowance. The starting settings always fit."""
        return self.estimate(settings) / max(self.per_trial, 1.2 * self.estimate(self.runner.search.start))

    def record(self, job: Job, seconds: float) -> None:
        self.timed_seconds += seconds
        self.timed_work += self._work(job.settings)

    def estimate(self, settings: Settings) -> float:
        """Return the seconds for one block of seeds."""
        return self._work(settings) * self.timed_seconds / (self.timed_work or 1)

    def deadline(self, contenders: Iterable[Settings]) -> float | None:
        """Return when the search must end, to leave time for the final runs of whichever of these wins."""
        search = self.runner.search
        if search.seconds is None:
            return None
        final = max(map(self._final_seconds, contenders), default=0)
        return self.began + search.seconds - _SLACK * final - _REPORT_SECONDS

    def is_late(self, winner: Settings) -> bool:
        """Whether all the final runs would pass the limit."""
        return self.spent + self._final_seconds(winner) + _REPORT_SECONDS > (self.runner.search.seconds or np.inf)

    def _final_seconds(self, winner: Settings) -> float:
        search, own, start = self.runner.search, self.estimate(winner), self.estimate(self.runner.search.start)
        refit = own / search.start.data.train_size if search.refits else 0
        return max(own, start, refit, len(search.final_seeds) * (own + start + refit) / self.workers)

    def _work(self, settings: Settings) -> float:
        """Estimate a block's work: in multiply-adds for the fast engines, and in updates for Lightning."""
        table, batch = self.runner.table.encoded_as(settings.data), settings.data.batch_size
        rows = max(int(table.rows * settings.data.train_size), 1)
        updates = settings.updates(rows)
        epochs = updates / max(settings.updates_per_epoch(rows), 1)
        if self.runner.search.engine == "lightning":
            return updates + 10 * epochs + 50
        weights = count_weights(layer_sizes(settings, table))
        per_row = weights + 20 * table.width + 10 * sum(settings.mlp.hidden)
        # A validation row goes only forwards, and an update of Adam costs about as much as eight rows.
        return per_row * (updates * min(batch, rows) + epochs * (table.rows - rows) / 3) + 8 * weights * updates
