"""Run a study in shards on a cluster. They share nothing but the study's folder."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np

from twinrun.common.cluster.queue import Executor, JobLost, Queue
from twinrun.common.cluster.task import Task
from twinrun.errors import TwinrunError
from twinrun.settings import spell

_Item = TypeVar("_Item")


@dataclass(frozen=True)
class Cluster:
    launcher: str  # slurm or submitit_local
    shards: int = 4
    threads: int = 1
    parameters: Mapping[str, Any] = field(default_factory=dict)  # submitit's, such as slurm_partition

    @staticmethod
    def of(
        launcher: str, shards: int | None, submitit: Mapping[str, Any] | None, threads: int | None
    ) -> "Cluster | None":
        """Check the flags that say where work runs. Return None for this machine."""
        if any(count is not None and count < 1 for count in (threads, shards)):
            raise TwinrunError("threads and shards must be at least 1.")
        if launcher in ("slurm", "submitit_local"):
            return Cluster(launcher, shards or 4, threads or 1, submitit or {})
        if launcher != "local":
            raise TwinrunError(f"There is no launcher {launcher!r}. Choose local, slurm or submitit_local.")
        if shards or submitit:
            raise TwinrunError("--shards and --submitit need --launcher slurm or --launcher submitit_local.")
        return None

    @property
    def flags(self) -> list[str]:
        """The command-line flags that choose this cluster again."""
        flags = ["--launcher", self.launcher, "--shards", str(self.shards)]
        flags += ["--threads", str(self.threads)] * (self.threads > 1)
        for key, value in self.parameters.items():
            flags += ["--submitit", f"{key}={spell(value)}"]
        return flags

    def queue(self, folder: Path, say: Callable[[str], None]) -> Queue:
        parameters = {"name": "twinrun", "timeout_min": 60, "cpus_per_task": self.threads, **self.parameters}
        executor: Executor = "slurm" if self.launcher == "slurm" else "local"
        queue = Queue(executor, folder / "submitit", parameters, "--submitit", say)
        queue.await_earlier_jobs()
        return queue


@dataclass(frozen=True)
class ShardedWork(Generic[_Item]):
    """Work that stores the result of each item. Both functions go to the cluster, so they must pickle."""

    run: Callable[[list[_Item]], None]
    unfinished: Callable[[list[_Item]], list[_Item]]  # picks the items that have no result yet
    gpus: int = 0

    def task(self, items: list[_Item]) -> Task:
        return Task(partial(self._run_unfinished, items), partial(self._count_unfinished, items), self.gpus)

    def _run_unfinished(self, items: list[_Item]) -> None:
        self.run(self.unfinished(items))

    def _count_unfinished(self, items: list[_Item]) -> int:
        return len(self.unfinished(items))


def run_shards(
    queue: Queue, shards: int, work: ShardedWork[_Item], items: list[_Item], on_done: Callable[[int], object]
) -> None:
    """What a lost shard leaves undone is submitted once more. If that is lost too, raise JobLost."""
    lost = None
    for _ in range(2):
        if not (items := work.unfinished(items)):
            return
        if lost:
            queue.say(f"A shard was lost; submitting its unfinished work again. {lost}")
        parts = [[items[at] for at in part] for part in np.array_split(range(len(items)), min(shards, len(items)))]
        with queue.submitted(list(map(work.task, parts))) as outcomes:
            for number, outcome in outcomes:
                if isinstance(outcome, JobLost):
                    lost = outcome
                elif isinstance(outcome, TwinrunError):
                    raise outcome
                on_done(len(parts[number]) - len(work.unfinished(parts[number])))
    if lost and work.unfinished(items):
        raise JobLost(f"A shard was lost twice. {lost}")
