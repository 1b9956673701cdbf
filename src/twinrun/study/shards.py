"""Run a study in shards through submitit. They share nothing but the study's folder."""

import os
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np

from twinrun.errors import TwinrunError
from twinrun.study.blocks import Worker
from twinrun.study.running import run_seeds
from twinrun.study.store import StudyFolder

ATTEMPTS = 2


@dataclass(frozen=True)
class Cluster:
    launcher: Literal["slurm", "submitit_local"]
    shards: int = 4
    parameters: Mapping[str, Any] = field(default_factory=dict)  # submitit's, such as slurm_partition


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
    """Submit the missing seeds. Those of a lost shard are submitted once more."""
    for attempt in range(ATTEMPTS):
        if not (missing := folder.missing(seeds)):
            return
        if attempt:
            say(f"A shard was lost; submitting its {len(missing):,} unfinished seeds again.")
        parts = [part.tolist() for part in np.array_split(missing, min(shards, len(missing)))]
        with executor.batch():
            jobs = [executor.submit(_run_shard, folder.path.absolute(), part, threads) for part in parts]
        waiting = dict(zip(jobs, parts, strict=True))
        try:
            while waiting:
                time.sleep(0.2)
                for job in [job for job in waiting if job.done()]:
                    part = waiting.pop(job)
                    on_done(len(set(part) - set(folder.missing(seeds))))
        finally:
            for job in waiting:
                job.cancel(check=False)
    if missing := folder.missing(seeds):
        raise TwinrunError(
            f"{len(missing):,} seeds were lost twice; the logs are in {folder.path / 'submitit'}. "
            f"The others are kept. To continue: twinrun compare --resume {folder.path}"
        )


def _run_shard(path: Path, seeds: list[int], threads: int) -> None:
    folder = StudyFolder(path)
    plan = folder.read_plan()
    if plan.directory:
        os.chdir(plan.directory)
    run_seeds(Worker(plan, path), sorted(set(seeds) & set(folder.missing(plan.seeds))), threads, lambda count: None)
