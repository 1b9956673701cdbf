"""What a trial will cost, and how much time is left for it."""

import time
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from twinrun.settings import Settings
from twinrun.study.engines.choice import count_weights
from twinrun.tuning.jobs import Job, Runner
from twinrun.tuning.store import START

_TRIAL_SHARE = 1 / 30  # of two cores' time: a search needs many trials more than it needs a large one
_SLACK = 1.3  # on the estimate for the final runs, which cannot be cut short
_TO_REPORT = 2.0  # seconds, to score the ensemble and write the report
_PROBE = 0.05  # seconds that a probe must take before its time means something


@dataclass
class Budget:
    """Time is work times a rate, which a probe measures first and the finished jobs from then on."""

    runner: Runner
    workers: int
    began: float  # by the wall clock, less what was spent before a resume
    timed_seconds: float = 0.0
    timed_work: float = 0.0

    @property
    def spent(self) -> float:
        return time.time() - self.began

    @property
    def per_trial(self) -> float:
        """The most seconds that one block of seeds should take."""
        return (self.runner.search.seconds or np.inf) * _TRIAL_SHARE * min(self.workers, 2)

    def probe(self) -> None:
        """Time more and more updates of the starting settings. The first call may have to compile or import."""
        start, seeds = self.runner.search.start, self.runner.search.final_seeds[0]
        for steps in (1, *(4**power for power in range(2, 9))):
            job = Job(START, start.changed({"trainer.max_steps": steps}), seeds)
            started = time.time()
            self.runner.train(job, np.zeros(1, np.bool_))
            self.timed_seconds, self.timed_work = time.time() - started, self._work(job.settings)
            if steps > 1 and self.timed_seconds > _PROBE:
                return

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
        blocks, costs = len(search.final_seeds), (max(map(self.estimate, contenders)), self.estimate(search.start))
        final = max(*costs, blocks * sum(costs) / self.workers)
        return self.began + search.seconds - _SLACK * final - _TO_REPORT

    def _work(self, settings: Settings) -> float:
        """In multiply-adds for the fast engines, roughly. For Lightning, an update's cost is mostly fixed."""
        table, batch = self.runner.table, settings.data.batch_size
        rows = max(int(table.rows * settings.data.train_size), 1)
        updates = settings.updates(rows)
        if self.runner.search.engine == "lightning":
            return updates + 10 * updates / max(settings.updates_per_epoch(rows), 1) + 50
        model = settings.mlp
        per_unit = 10 * bool(model.dropout) + 5 * (model.activation == "tanh")
        weights = count_weights(settings, table)
        return updates * (min(batch, rows) * (weights + per_unit * sum(model.hidden) + 20 * table.width) + 8 * weights)
