"""Run a study: open its folder, score the seeds that are missing, and summarise."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import chdir, closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from twinrun.common.cluster.task import Task
from twinrun.common.cores import available_cores
from twinrun.common.progress import progress_bar
from twinrun.comparing.blocks import Worker
from twinrun.comparing.engines.script_scores import names_a_loss
from twinrun.comparing.parallel import run_seeds
from twinrun.comparing.plan import Plan
from twinrun.comparing.shards import Cluster, ShardedWork, run_shards
from twinrun.comparing.store import Scores, StudyFolder
from twinrun.comparing.summary import Study, summarise
from twinrun.errors import TwinrunError, listing
from twinrun.tables.sources import TableCache
from twinrun.training.trust import custom_code

_MOST_FILES_WATCHED = 20_000


def run_study(
    plan: Plan,
    path: Path,
    tables: TableCache,
    threads: int | None,
    cluster: Cluster | None,
    say: Callable[[str], None] | None,
) -> tuple[Study, Scores]:
    """Return the findings and the scores. `say` is told about progress; without it, nothing is printed."""
    folder, started, tell = StudyFolder(path), time.perf_counter(), say or (lambda text: None)
    threads = threads or (1 if cluster else available_cores())
    with folder.opened(plan, _resume_flags(plan, cluster), tell) as plan:
        queue = cluster.queue(path, tell) if cluster else None
        plan = folder.read_plan() if queue else plan  # an earlier command's job may have tried the scripts
        missing = folder.missing(plan.seeds)
        worker, done = Worker(plan, path, tables), plan.seed_count - len(missing)
        with closing(worker.starter), progress_bar(plan.seed_count, "seed", done, delay=2, shown=bool(say)) as bar:
            if plan.engine == "scripts" and plan.first_seed in missing:
                tell("running each script once, as it is written")
                plan = queue.call(Task(partial(_try_in_job, path.absolute()))) if queue else _try_scripts(worker)
                bar.update()
            missing, threads = folder.missing(plan.seeds), 1 if plan.one_at_a_time else threads
            if queue and cluster:
                shards = 1 if plan.one_at_a_time else cluster.shards
                run_shards(queue, shards, _in_shards(plan, path.absolute(), threads), missing, bar.update)
            else:
                run_seeds(worker, missing, threads, bar.update)
        scores = folder.load(plan.seeds)
    assert scores is not None
    return summarise(plan, scores, tables, time.perf_counter() - started, str(path)), scores


def _resume_flags(plan: Plan, cluster: Cluster | None) -> list[str] | None:
    if plan.arms[0].relocated:  # its scratch copies are gone once the command ends
        return None
    trust = ["--trust"] * any(arm.settings and custom_code(arm.settings) for arm in plan.arms)
    return [*trust, *(cluster.flags if cluster else [])]


def _in_shards(plan: Plan, path: Path, threads: int) -> ShardedWork[int]:
    def run(seeds: list[int]) -> None:
        with _worker_in_job(path) as worker:
            run_seeds(worker, seeds, threads, lambda count: None)

    def unfinished(seeds: list[int]) -> list[int]:
        return sorted(set(seeds).intersection(StudyFolder(path).missing(plan.seeds)))

    return ShardedWork(run, unfinished, max(arm.settings.trainer.gpus if arm.settings else 0 for arm in plan.arms))


def _try_in_job(path: Path) -> Plan:
    with _worker_in_job(path) as worker:
        return _try_scripts(worker)


@contextmanager
def _worker_in_job(path: Path) -> Iterator[Worker]:
    worker = Worker(StudyFolder(path).read_plan(), path)
    with chdir(worker.plan.directory or "."), closing(worker.starter):
        yield worker


def _try_scripts(worker: Worker) -> Plan:
    """Run the first seed alone. It shows early whether there is a score, and whether the scripts write files."""
    plan, folder = worker.plan, StudyFolder(worker.folder)
    before = _files(plan, folder.path)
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
    # A file with a new name each run, such as a log, is harmless, but one run cannot show that.
    if written := [name for name, stamp in _files(plan, folder.path).items() if before.get(name) != stamp]:
        names = listing((Path(name).name for name in written), 3)
        notes.append(f"The scripts write files ({names}), so they ran one at a time.")
    if on_gpu := any(score.on_gpu for score in found):
        notes.append("A script trains on a GPU, so no two ran side by side.")
    plan = worker.plan = replace(plan, notes=(*plan.notes, *notes), one_at_a_time=bool(written), on_gpu=on_gpu)
    folder.write_plan(plan)
    folder.save(scores)
    return plan


def _files(plan: Plan, own: Path) -> dict[str, int]:
    homes = {arm.relocated.folder if arm.relocated else None for arm in plan.arms}
    return {name: stamp for home in homes for name, stamp in _files_in(home or Path(), own).items()}


def _files_in(home: Path, own: Path) -> dict[str, int]:
    """The files in and just below a working folder, such as a best.pt that parallel runs would share."""
    stamps: dict[str, int] = {}
    for root, folders, names in os.walk(home):
        skipped = {"__pycache__", "outputs", "lightning_logs"}
        deep = len(Path(root).relative_to(home).parts) >= 2 or len(stamps) > _MOST_FILES_WATCHED
        folders[:] = [
            f for f in folders if not (deep or f in skipped or f[0] == "." or Path(root, f).resolve() == own.resolve())
        ]
        stamps |= {
            str(path): path.lstat().st_mtime_ns
            for name in names
            if (path := Path(root, name)).suffix not in (".log", ".png", ".out")
        }
    return stamps
