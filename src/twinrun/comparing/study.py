"""Run a study: open its folder, score the seeds that are missing, and summarise."""

import time
from collections.abc import Callable, Iterator
from contextlib import chdir, closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from twinrun.common.cluster.task import Task
from twinrun.common.cores import available_cores
from twinrun.common.progress import progress_bar
from twinrun.common.redaction import redact
from twinrun.comparing.blocks import Worker
from twinrun.comparing.engines.script_scores import names_a_loss
from twinrun.comparing.engines.scripts import Scripts
from twinrun.comparing.parallel import run_seeds
from twinrun.comparing.plan import Plan
from twinrun.comparing.shards import Cluster, ShardedWork, run_shards
from twinrun.comparing.store import Scores, StudyFolder
from twinrun.comparing.summary import Study, summarise
from twinrun.errors import TwinrunError
from twinrun.tables.sources import TableCache
from twinrun.training.trust import custom_code


def run_study(
    plan: Plan,
    path: Path,
    tables: TableCache,
    threads: int | None,
    cluster: Cluster | None,
    say: Callable[[str], None] | None,
    scripts: Scripts,
) -> tuple[Study, Scores]:
    """Return the findings and the scores. `say` is told about progress; without it, nothing is printed."""
    folder, started, tell = StudyFolder(path), time.perf_counter(), say or (lambda text: None)
    threads = threads or (1 if cluster else available_cores())
    with folder.opened(plan, _resume_flags(plan, cluster, scripts), tell) as plan, _without_pickles(plan, path):
        queue = cluster.queue(path, tell) if cluster else None
        plan = folder.read_plan() if queue else plan  # an earlier command's job may have tried the scripts
        missing = folder.missing(plan.seeds)
        worker, done = Worker(plan, path, tables, scripts), plan.seed_count - len(missing)
        with closing(worker.starter), progress_bar(plan.seed_count, "seed", done, delay=2, shown=bool(say)) as bar:
            if plan.engine == "scripts" and plan.first_seed in missing:
                tell("running each script once, as it is written")
                plan = (
                    queue.call(Task(partial(_try_in_job, path.absolute(), scripts))) if queue else _try_scripts(worker)
                )
                bar.update()
            missing, threads = folder.missing(plan.seeds), 1 if plan.one_at_a_time else threads
            if queue and cluster:
                shards = 1 if plan.one_at_a_time else cluster.shards
                run_shards(queue, shards, _in_shards(plan, path.absolute(), threads, scripts), missing, bar.update)
            else:
                run_seeds(worker, missing, threads, bar.update)
        scores = folder.load(plan.seeds)
    assert scores is not None
    return summarise(plan, scores, tables, time.perf_counter() - started, str(path)), scores


@contextmanager
def _without_pickles(plan: Plan, path: Path) -> Iterator[None]:
    """A cluster's jobs get the scripts' commands through files. Those that may hold a secret must not stay."""
    try:
        yield
    finally:
        for pickle in () if plan.is_resumable else path.glob("submitit/**/*.pkl"):
            pickle.unlink()


def _resume_flags(plan: Plan, cluster: Cluster | None, scripts: Scripts) -> list[str] | None:
    if not plan.is_resumable:
        return None
    trust = ["--trust"] * any(arm.settings and custom_code(arm.settings) for arm in plan.arms)
    return [*trust, *scripts.protection.flags, *(cluster.flags if cluster else [])]


def _in_shards(plan: Plan, path: Path, threads: int, scripts: Scripts) -> ShardedWork[int]:
    def run(seeds: list[int]) -> None:
        with _worker_in_job(path, scripts) as worker:
            run_seeds(worker, seeds, threads, lambda count: None)

    def unfinished(seeds: list[int]) -> list[int]:
        return sorted(set(seeds).intersection(StudyFolder(path).missing(plan.seeds)))

    return ShardedWork(run, unfinished, max(arm.settings.trainer.gpus if arm.settings else 0 for arm in plan.arms))


def _try_in_job(path: Path, scripts: Scripts) -> Plan:
    with _worker_in_job(path, scripts) as worker:
        return _try_scripts(worker)


@contextmanager
def _worker_in_job(path: Path, scripts: Scripts) -> Iterator[Worker]:
    worker = Worker(StudyFolder(path).read_plan(), path, scripts=scripts)
    with chdir(worker.plan.directory or "."), closing(worker.starter):
        yield worker


def _try_scripts(worker: Worker) -> Plan:
    """Run the first seed alone. It shows early whether there is a score, and whether runs can overlap."""
    plan, folder = worker.plan, StudyFolder(worker.folder)
    scores, found = worker.score([plan.first_seed]), worker.first_scores.values()
    if len({score.loss for score in found} - {""}) > 1 and not plan.metric:
        sources = " and ".join(f"{arm.name} computes {own.source}" for arm, own in zip(plan.arms, found, strict=True))
        raise TwinrunError(f"The losses cannot be compared: {sources}. Name a score that both print, with --metric.")
    notes = [
        f"As written, {arm.name} scores {own.series[-1]:.6g}: {own.source}."
        for arm, own in zip(plan.arms, found, strict=True)
    ]
    notes += dict.fromkeys(note for score in found for note in score.notes)
    if plan.metric and (plan.higher_is_better or names_a_loss(plan.metric)):
        notes.append("Higher is better." if plan.higher_is_better else "Lower is better.")
    if has_ranks := any(score.ranks > 1 for score in found):
        notes.append("A script has several ranks, so no two ran side by side.")
    if on_gpu := any(score.on_gpu for score in found):
        notes.append("A script trains on a GPU, so no two ran side by side.")
    plan = worker.plan = replace(plan, notes=(*plan.notes, *map(redact, notes)), one_at_a_time=has_ranks, on_gpu=on_gpu)
    folder.write_plan(plan)
    folder.save(scores)
    return plan
