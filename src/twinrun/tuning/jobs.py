"""Train a trial's block of seeds. Nothing here is given the test rows."""

import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray

from twinrun.common.files import to_json
from twinrun.comparing.blocks import fast_engine
from twinrun.comparing.parallel import run_each
from twinrun.comparing.plan import Engine
from twinrun.comparing.store import Scores, stack_curves
from twinrun.kernel.problems import Outcomes, Problems, Stack
from twinrun.settings import Settings
from twinrun.tables.partition import Indices, Partition, partition_rows, rolling_partition
from twinrun.tables.split import Examples, Split, encode_split
from twinrun.tables.table import Table
from twinrun.training.ensemble import Members, write_members
from twinrun.tuning.store import Search, SearchFolder

# A round's runs are only scored. Final runs keep their weights, and a refit learns from the validation rows too.
Stage = Literal["round", "final", "refit"]
_FOLDS = 4  # of a table in time order


@dataclass(frozen=True)
class Job:
    trial: int
    settings: Settings
    seeds: range
    stage: Stage = "round"
    seconds: float = 0.0  # an estimate
    deadline: float | None = None  # by the wall clock, which other machines share
    epochs: int | None = None  # after which a refit stops

    @property
    def keep_weights(self) -> bool:
        return self.stage != "round"

    @property
    def has_time(self) -> bool:
        return self.deadline is None or time.time() + self.seconds < self.deadline


@dataclass(frozen=True)
class BlockTrainer:
    """Train a job in memory. Its table has no test rows."""

    table: Table
    engine: Engine
    refits: bool  # as in Search

    def train(self, job: Job, stop: NDArray[np.bool_]) -> list[Outcomes]:
        everything = np.arange(self.table.rows)
        encoded = encode_split(self.table.encoded_as(job.settings.data), Partition(everything, *[everything[:0]] * 2))
        settings = job.settings.changed({"trainer.max_epochs": job.epochs}) if job.epochs else job.settings
        partitions = [self._partition(job, seed) for seed in job.seeds]
        if self.engine != "lightning":
            problems = _problems(encoded, job.seeds, partitions)
            return [fast_engine(self.engine)(problems, settings, stop, job.keep_weights)]
        from twinrun.comparing.engines.lightning import train_split

        return [
            train_split(_split(encoded, rows), replace(settings, seed=seed), self.table.task, job.keep_weights)
            for seed, rows in zip(job.seeds, partitions, strict=True)
        ]

    def _partition(self, job: Job, seed: int) -> Partition:
        data, weights = replace(job.settings.data, test_size=0.0), self.table.weights
        if job.stage == "round" and self.refits:
            train, val, none = rolling_partition(self.table, data, seed % _FOLDS)
        else:
            train, val, none = partition_rows(self.table, data, seed)
        if job.stage == "refit":
            train = np.concatenate([train, val])
        if weights is not None:
            train, val = (_drawn_by_weight(rows, weights[rows], seed) for rows in (train, val))
        return Partition(train, val, none)


@dataclass(frozen=True)
class Runner(BlockTrainer):
    """Train a search's jobs, and store their scores and weights."""

    folder: SearchFolder
    search: Search

    def is_done(self, job: Job) -> bool:
        has_weights = not job.keep_weights or self._weights_file(job).exists()
        return has_weights and (job.stage == "refit" or not self.folder.trial(job.trial).missing(job.seeds))

    def unfinished(self, jobs: Sequence[Job]) -> list[Job]:
        return [job for job in jobs if job.has_time and not self.is_done(job)]

    def run_all(self, jobs: Sequence[Job], threads: int, on_done: Callable[[Job, float], None] | None = None) -> None:
        """`on_done` is told how many seconds each finished job took."""
        stops = [np.zeros(1, np.bool_) for _ in jobs]

        def stop_all() -> None:
            for stop in stops:
                stop[0] = True

        def finished(outcome: tuple[Job, float] | None) -> None:
            if outcome and on_done:
                on_done(*outcome)

        run_each(self._run, zip(jobs, stops, strict=True), self.engine, threads, finished, stop_all)

    def _run(self, work: tuple[Job, NDArray[np.bool_]]) -> tuple[Job, float] | None:
        job, stop = work
        if not job.has_time:
            return None
        started = time.time()
        alarm = threading.Timer((job.deadline or 0) - started, stop.fill, [True])
        if job.deadline:
            alarm.start()
        try:
            outcomes = self.train(job, stop)
        except CancelledError:
            return None
        finally:
            alarm.cancel()
        self._save(job, outcomes)
        return job, time.time() - started

    def _save(self, job: Job, outcomes: list[Outcomes]) -> None:
        curves = stack_curves([outcome.losses for outcome in outcomes])
        origin = to_json(self.search.origin(job.settings))
        if job.keep_weights:
            write_members(self._weights_file(job), finite_members(outcomes), origin)
        final, best, updates = (
            np.concatenate(columns)[None]
            for columns in zip(
                *((o.losses[:, -1], o.losses.min(axis=1), [o.updates] * len(o.seeds)) for o in outcomes), strict=True
            )
        )
        folder = self.folder.trial(job.trial)
        if job.stage != "refit" and folder.missing(job.seeds):
            folder.save(Scores(np.array(job.seeds), final, best, np.full_like(best, np.nan), updates, [curves]), origin)

    def _weights_file(self, job: Job) -> Path:
        return self.folder.weights(job.trial, job.seeds, refit=job.stage == "refit")


def finite_members(outcomes: Sequence[Outcomes]) -> Members:
    """Return the weights of the runs that did not diverge."""
    return {
        seed: {name: torch.as_tensor(value) for name, value in weights.items()}
        for outcome in outcomes
        for seed, weights, losses in zip(outcome.seeds, outcome.weights, outcome.losses, strict=True)
        if np.isfinite(losses[0])
    }


def _drawn_by_weight(rows: Indices, weights: NDArray[np.float64], seed: int) -> Indices:
    """Draw as many rows by systematic resampling: each comes as often as its weight says, give or take one.

    The mean loss over them is an unbiased estimate of the weighted loss, so no engine needs to know about weights.
    """
    marks = (np.arange(len(rows)) + np.random.default_rng(seed).random()) * weights.mean()
    return np.asarray(rows[np.searchsorted(weights.cumsum()[:-1], marks, side="right")])


def _split(encoded: Split, rows: Partition) -> Split:
    x, y = encoded.train
    train, val, test = (Examples(x[own], y[own]) for own in rows)
    return Split(encoded.encoder, rows, train, val, test)


def _problems(encoded: Split, seeds: range, partitions: Sequence[Partition]) -> Problems:
    encoder, x, y = encoded.encoder, encoded.train.x, encoded.train.y.ravel().astype(np.float32)
    stacks = (Stack(x, y, _equally_long(part, seeds)) for part in zip(*partitions, strict=True))
    return Problems(np.array(seeds, np.uint32), encoder.outputs, np.full(len(seeds), encoder.target.scale), *stacks)


def _equally_long(parts: Sequence[Indices], seeds: range) -> Indices:
    """Repeat random rows until all seeds have as many, which they need to train together. Groups and folds vary."""
    most = max(map(len, parts))
    extra = (
        np.random.default_rng(seed).choice(rows, most - len(rows)) for rows, seed in zip(parts, seeds, strict=True)
    )
    return np.array([np.concatenate(pair) for pair in zip(parts, extra, strict=True)])
