"""Run a study in shards through submitit. They share nothing but the study's folder."""

import os
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from twinrun.errors import TwinrunError
from twinrun.study.blocks import Worker
from twinrun.study.running import run_seeds
from twinrun.study.store import StudyFolder

ATTEMPTS = 2
_Item = TypeVar("_Item")


@dataclass(frozen=True)
class Cluster:
    launcher: str  # slurm or submitit_local
    shards: int = 4
    parameters: Mapping[str, Any] = field(default_factory=dict)  # submitit's, such as slurm_partition

    @staticmethod
    def of(
        launcher: str, shards: int | None, submitit: Mapping[str, Any] | None, threads: int | None
    ) -> "Cluster | None":
        """Check the flags that say where work runs. None stands for this machine."""
        if any(count is not None and count < 1 for count in (threads, shards)):
            raise TwinrunError("threads and shards must be at least 1.")
        if launcher in ("slurm", "submitit_local"):
            return Cluster(launcher, shards or 4, submitit or {})
        if launcher != "local":
            raise TwinrunError(f"There is no launcher {launcher!r}. Choose local, slurm or submitit_local.")
        if shards or submitit:
            raise TwinrunError("--shards and --submitit need --launcher slurm or --launcher submitit_local.")
        return None


def make_executor(cluster: Cluster, folder: Path, threads: int) -> Any:
    try:
        import submitit
    except ImportError:
        raise TwinrunError("Shards need submitit. In twinrun's folder, run: pip install '.[slurm]'") from None
    try:
        executor = submitit.AutoExecutor(folder / "submitit", "slurm" if cluster.launcher == "slurm" else "local")
        executor.update_parameters(
            **{"name": "twinrun", "timeout_min": 60, "cpus_per_task": threads, **cluster.parameters}
        )
    except RuntimeError as error:
        raise TwinrunError(
            f"Slurm is not available: {error} To rehearse here, use --launcher submitit_local."
        ) from None
    except (NameError, AssertionError, TypeError, ValueError) as error:
        raise TwinrunError(f"submitit refuses a parameter: {str(error).splitlines()[0]} Check --submitit.") from None
    return executor


def run_shards(
    executor: Any,
    shards: int,
    folder: StudyFolder,
    seeds: range,
    threads: int,
    on_done: Callable[[int], object],
    say: Callable[[str], None],
) -> None:
    work = partial(_run_shard, folder.path.absolute(), threads=threads)
    if missing := submit_missing(executor, shards, lambda: folder.missing(seeds), work, on_done, say):
        raise TwinrunError(
            f"{len(missing):,} seeds were lost twice; the logs are in {folder.path / 'submitit'}. "
            f"The others are kept. To continue: twinrun compare --resume {folder.path}"
        )


def submit_missing(
    executor: Any,
    shards: int,
    missing: Callable[[], list[_Item]],
    work: Callable[[list[_Item]], None],
    on_done: Callable[[int], object],
    say: Callable[[str], None],
) -> list[_Item]:
    """Share out what is missing, and return what still is. The items of a lost shard are submitted once more."""
    for attempt in range(ATTEMPTS):
        if not (items := missing()):
            return []
        if attempt:
            say("A shard was lost; submitting its unfinished work again.")
        parts = [[items[at] for at in part] for part in np.array_split(range(len(items)), min(shards, len(items)))]
        with executor.batch():
            jobs = [executor.submit(work, part) for part in parts]
        waiting = dict(zip(jobs, parts, strict=True))
        try:
            while waiting:
                time.sleep(0.2)
                for job in [job for job in waiting if job.done()]:
                    on_done(len(set(waiting.pop(job)) - set(missing())))
        finally:
            for job in waiting:
                job.cancel(check=False)
    return missing()


def _run_shard(path: Path, seeds: list[int], threads: int) -> None:
    folder = StudyFolder(path)
    plan = folder.read_plan()
    if plan.directory:
        os.chdir(plan.directory)
    run_seeds(Worker(plan, path), sorted(set(seeds) & set(folder.missing(plan.seeds))), threads, lambda count: None)
