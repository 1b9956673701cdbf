"""Run a search: rounds of trials until the limit, and then the final runs of the winner."""

import itertools
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from twinrun.common.cluster.queue import Queue
from twinrun.common.cluster.task import Task
from twinrun.common.progress import progress_bar
from twinrun.comparing.memory import check_memory
from twinrun.comparing.shards import Cluster, ShardedWork, run_shards
from twinrun.errors import TwinrunError
from twinrun.settings import Settings
from twinrun.tables.partition import Partition, partition_rows
from twinrun.tables.sizes import check_cells
from twinrun.tables.table import Table
from twinrun.training.config.overrides import key_of
from twinrun.training.devices import choose_device
from twinrun.training.trust import custom_code
from twinrun.tuning.budget import Budget
from twinrun.tuning.jobs import Job, Runner, Stage
from twinrun.tuning.result import Tuning
from twinrun.tuning.sampling import propose
from twinrun.tuning.space import Point, Space
from twinrun.tuning.standings import Standings, best_epoch, losses_at_others_best_epoch
from twinrun.tuning.store import START, Search, SearchFolder
from twinrun.tuning.summary import summarise, trial_to_save

_NEW_PER_ROUND = 8
_BAR = "{l_bar}{bar}| {n_fmt}/{total_fmt} {unit}{postfix}"
_WORTH_PROCESSES = 30  # seconds; below this, importing Lightning again takes longer than it saves


def run_search(
    planned: Search,
    space: Space,
    table: Table,
    path: Path,
    threads: int,
    cluster: Cluster | None,
    began: float,
    say: Callable[[str], None] | None,
) -> Tuning:
    """`began` is when the command started. `say` is told about progress; without it, nothing is printed."""
    folder, tell = SearchFolder(path.absolute()), say or (lambda text: None)
    flags = [*["--trust"] * bool(custom_code(planned.start)), *(cluster.flags if cluster else [])]
    with SearchFolder(path).opened(planned, flags, tell) as search:
        if search is not planned or search.start != space.start:  # it goes on, or the folder has kept a DataFrame
            space = search.space(space.app)
        folder.check(search, space)
        if any(own.trainer.gpus or choose_device(own.trainer) == "cuda" for own in space.samples()):
            threads = 1  # more would only wait for the GPU, or fill it
        queue = cluster.queue(path, tell) if cluster else None
        rows = _set_test_rows_aside(table, search.start)
        runner = Runner(table.take(rows.train), search.engine, search.refits, folder, search)
        shards = cluster.shards if cluster else 1
        budget = Budget(runner, threads * shards, began - search.spent)
        total, unit = (search.trials, "trials") if search.trials else (math.ceil(search.seconds or 0), "s")
        with progress_bar(total, unit, shown=bool(say), layout=_BAR) as bar:
            bar.set_description("compiling, if this is the first use" if search.engine == "kernel" else "starting")
            if search.seconds and not search.finished:
                probe = Task(budget.probe, gpus=search.start.trainer.gpus)
                loading, budget.timed_seconds, budget.timed_work = queue.call(probe) if queue else budget.probe()
                budget.began += loading
                budget.make_room_for([space.settings(point) for point in space.recipes(runner.table)[:1]])
                space = _fit_epochs(search, space, budget)
                bar.set_description("searching")
            race = Race(space, runner, budget, threads, queue, shards, bar, tell)
            winner = race.run()
        return summarise(search, space, folder, table, rows, race.standings, winner, lambda: budget.spent, str(path))


@dataclass
class Race:
    """The rounds of a search. In each, new trials run on the same seeds as the best ones so far."""

    space: Space
    runner: Runner
    budget: Budget
    threads: int
    queue: Queue | None  # None on this machine
    shards: int
    bar: Any
    tell: Callable[[str], None]
    standings: Standings = field(default_factory=Standings)
    settings: list[Settings] = field(default_factory=list)  # by trial

    @property
    def search(self) -> Search:
        return self.runner.search

    def run(self) -> int:
        """Return the winning trial, once its final runs and the starting settings' are stored."""
        search = self.search
        self.settings = [self.space.settings(point) for point in search.points]
        for number in itertools.count():
            if number == len(search.rounds) and (search.finished or not self._plan_round()):
                break
            self._run_round(number)
        if not self.standings.leaders:
            raise TwinrunError("Every trial diverged. Try lower values of optimizer.lr.")
        winner = self.standings.leaders[0]
        finalists = {winner: self.settings[winner], START: search.start}
        if not search.finished and self.budget.is_late(self.settings[winner]):
            search.final_blocks = 1
        search.finished = True
        self._save()
        self.bar.set_description("training the model")
        jobs = [self._job(t, own, seeds, "final") for t, own in finalists.items() for seeds in search.final_seeds]
        self._run(jobs)
        if search.refits:
            saved = trial_to_save(search, self.runner.folder, winner)
            epochs = self._best_epoch(saved) + 1
            self._run([replace(job, stage="refit", epochs=epochs) for job in jobs if job.trial == saved])
        self._save()
        return winner

    def _best_epoch(self, trial: int) -> int:
        """Return the epoch at which a trial did best in its first runs, which no later round can change."""
        rounds = (number for number, trials in enumerate(self.search.rounds) if trial in trials)
        seeds = self.search.final_seeds[0] if trial == START else self.search.round_seeds(next(rounds))
        scores = self.runner.folder.trial(trial).load(seeds)
        assert scores is not None
        return best_epoch(scores.curves[0])

    def _plan_round(self) -> bool:
        """Add new trials, and a round of them with the leaders. Return False if the search is over."""
        search, leaders = self.search, self.standings.leaders
        if search.trials:
            wanted = min(_NEW_PER_ROUND, search.trials - len(self.standings.results))
        else:
            wanted = max(_NEW_PER_ROUND, 2 * self.budget.workers)
        new = self._propose(wanted) if wanted > 0 else {}
        if new and search.rounds:
            old = [self.settings[trial] for trial in leaders]
            # The leaders run first, and a round is pointless unless a new trial can follow them.
            seconds = sum(map(self.budget.estimate, old)) / self.budget.workers + min(map(self.budget.estimate, new))
            deadline = self.budget.deadline([*old, *new])
            if deadline is not None and time.time() + seconds >= deadline:
                return False
        if new:
            search.rounds.append([*leaders, *range(len(search.points), len(search.points) + len(new))])
            search.points += new.values()
            self.settings += new
            self._save()
        return bool(new)

    def _propose(self, wanted: int) -> dict[Settings, Point]:
        """Return trials that are new, possible and affordable. If a first round finds none, it gets the cheapest."""
        search, estimate = self.search, self.budget.estimate
        tried = [(search.points[trial], self.standings.score(trial)) for trial in self.standings.results]
        seen, known = [point for point, _ in tried], [self.settings[trial] for trial in self.standings.results]
        rows = int(self.runner.table.rows * search.start.data.train_size)
        new: dict[Settings, Point] = {}
        too_long: dict[Settings, Point] = {}
        # A recipe that was tried with fewer epochs, to fit the time, is not tried again.
        any_length = {"trainer.max_epochs": 0}
        begun = [point | any_length for point in seen]
        recipes = [point for point in self.space.recipes(self.runner.table) if point | any_length not in begun]
        proposals = propose(self.space.axes, tried, search.round_seeds(len(search.rounds))[0])
        for point in itertools.chain(recipes, proposals):
            if point in seen:
                continue
            seen.append(point)
            try:
                settings = self.space.settings(point)
                check_cells(table := self.runner.table.encoded_as(settings.data), settings)
                check_memory(settings, table, search.engine)
            except TwinrunError:  # values that are possible alone may not go together
                continue
            if (excess := self.budget.excess(settings)) > 1:
                point = self.space.shortened(point, excess)
                settings = self.space.settings(point)
            if settings not in (*known, *new) and settings.updates(rows):
                (new if self.budget.excess(settings) <= 1 else too_long)[settings] = point
            if len(new) == wanted or len(too_long) > 3 * wanted:
                break
        if not new and not search.rounds:
            if not too_long:
                raise TwinrunError(
                    "No trial can run. With data.drop_last=true, give smaller values of data.batch_size."
                )
            cheapest = min(too_long, key=estimate)
            return {cheapest: too_long[cheapest]}
        return new

    def _run_round(self, number: int) -> None:
        trials, seeds, folder = self.search.rounds[number], self.search.round_seeds(number), self.runner.folder
        is_over = number < len(self.search.rounds) - 1 or self.search.finished  # then only lost files are made again
        deadline = None if is_over else self.budget.deadline(self.settings[trial] for trial in trials)
        jobs = [replace(self._job(trial, self.settings[trial], seeds), deadline=deadline) for trial in trials]
        if number == 0:  # however short the time, there has to be a winner
            jobs[0] = replace(jobs[0], deadline=None)
        self._run(jobs)
        stored = {trial: folder.trial(trial).load(seeds) for trial in trials}
        self.search.rounds[number] = [trial for trial in trials if stored[trial]]
        self.standings.add_round({t: losses_at_others_best_epoch(own.curves[0]) for t, own in stored.items() if own})
        self._show()

    def _job(self, trial: int, settings: Settings, seeds: range, stage: Stage = "round") -> Job:
        return Job(trial, settings, seeds, stage, self.budget.estimate(settings))

    def _run(self, jobs: Sequence[Job]) -> None:
        def on_done(job: Job, seconds: float) -> None:
            self.budget.record(job, seconds)
            self._show()

        if self.queue is None:
            brief = self.search.engine == "lightning" and 0 < sum(job.seconds for job in jobs) < _WORTH_PROCESSES
            self.runner.run_all(self.runner.unfinished(jobs), 1 if brief else self.threads, on_done)
            return
        gpus = max((job.settings.trainer.gpus for job in jobs), default=0)
        work = ShardedWork(partial(self.runner.run_all, threads=self.threads), self.runner.unfinished, gpus)
        run_shards(self.queue, self.shards, work, list(jobs), lambda count: self._show())

    def _save(self) -> None:
        self.search.spent = self.budget.spent
        self.runner.folder.write_plan(self.search)

    def _show(self) -> None:
        trials = len(self.standings.results)
        if not self.search.finished:
            self.bar.set_description("searching", refresh=False)
        if self.standings.leaders:
            loss = np.exp(self.standings.score(self.standings.leaders[0]))
            self.bar.set_postfix({"trials": trials, "best loss": f"{loss:.4g}"}, refresh=False)
        self.bar.update(min(trials if self.search.trials else int(self.budget.spent), self.bar.total) - self.bar.n)


def _set_test_rows_aside(table: Table, settings: Settings) -> Partition:
    """Return the seed's test rows as `test`, and all the others as `train`."""
    train, val, test = partition_rows(table, settings.data, settings.seed)
    return Partition(np.sort(np.concatenate([train, val])), val[:0], test)


def _fit_epochs(search: Search, space: Space, budget: Budget) -> Space:
    """Cut the default number of epochs if, on a large table, it would leave no time to search."""
    excess = budget.estimate(search.start) / budget.per_trial
    fixed = any(key_of(text) == "trainer.max_epochs" for text in search.overrides)
    if search.points or fixed or excess <= 1:
        return space
    search.epochs = max(int(search.start.trainer.max_epochs / excess / 2), 1)  # so that larger models fit too
    space = search.space(space.app)
    search.start = space.start
    return space
