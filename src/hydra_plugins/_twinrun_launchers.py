"""Hydra's submitit launchers, on twinrun's queue.

Hydra's own give every job the same resources, drop all results when one job is lost, and leave jobs queued after
Ctrl-C. Hydra takes plugins only from this package. The underscore keeps other applications from importing this file.
"""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from hydra.core.singleton import Singleton
from hydra.core.utils import JobReturn, JobStatus
from hydra_plugins.hydra_submitit_launcher.config import BaseQueueConf
from hydra_plugins.hydra_submitit_launcher.submitit_launcher import BaseSubmititLauncher
from omegaconf import OmegaConf

from twinrun.common.cluster.queue import MOST_REQUEUES, Executor, Queue
from twinrun.common.cluster.slurm import asks_for_memory
from twinrun.common.cluster.task import Task
from twinrun.common.files import make_folder
from twinrun.errors import TwinrunError
from twinrun.training.config.compose import as_job, settings_from
from twinrun.training.config.request import optimized_metric, score_of
from twinrun.training.folder import RunFolder
from twinrun.training.result import Result

_MEMORY_GB = 4


@dataclass(frozen=True)
class _Job:
    number: int
    overrides: list[str]
    folder: RunFolder
    gpus: int
    metric: str | None

    @property
    def result(self) -> Result:
        return self.folder.read_result() if (self.folder.path / "result.json").exists() else Result(job=self.number)

    def last_saved(self) -> int | None:
        return self.folder.last.stat().st_mtime_ns if self.folder.last.exists() else None


class QueueLauncher(BaseSubmititLauncher):
    cluster: Executor

    def launch(self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int) -> Sequence[JobReturn]:
        assert self.config
        jobs = [self._job(number, list(own)) for number, own in enumerate(job_overrides, initial_job_idx)]
        queue, returns = self._queue(), {}
        if "mode" in (sweep := self.config.hydra.sweep):
            Path(sweep.dir).chmod(int(str(sweep.mode), 8))
        queue.await_earlier_jobs()
        unfinished = [job for job in jobs if job.result.status != "completed"]
        with queue.submitted([self._task(job) for job in unfinished]) as outcomes:
            for index, outcome in outcomes:
                job = unfinished[index]
                if not isinstance(outcome, TwinrunError):
                    returns[job.number] = outcome
                elif job.result.status != "completed":
                    make_folder(job.folder.path)
                    job.folder.write_result(replace(job.result, status="failed", reason=str(outcome)))
        return [returns.get(job.number) or _stored_return(job) for job in jobs]

    def _job(self, number: int, overrides: list[str]) -> _Job:
        assert self.hydra_context and self.config
        config = self.hydra_context.config_loader.load_sweep_config(self.config, overrides)
        with as_job(config, number) as folder:
            gpus = settings_from(config).trainer.gpus
            return _Job(number, overrides, RunFolder(folder.absolute()), gpus, optimized_metric(config))

    def _task(self, job: _Job) -> Task:
        state = Singleton.get_state()
        work = partial(self, job.overrides, "hydra.sweep.dir", job.number, f"job_id_for_{job.number}", state)
        return Task(work, job.last_saved, job.gpus)

    def _queue(self) -> Queue:
        own = dict(self.params)
        folder, requeues = Path(own.pop("submitit_folder")), own.pop("max_num_timeout", MOST_REQUEUES)
        common = OmegaConf.structured(BaseQueueConf)
        parameters = {name if name in common else f"{self.cluster}_{name}": value for name, value in own.items()}
        if not asks_for_memory(parameters):
            parameters["mem_gb"] = _MEMORY_GB
        return Queue(self.cluster, folder, parameters, "hydra.launcher", partial(print, file=sys.stderr), requeues)


class SlurmLauncher(QueueLauncher):
    cluster = "slurm"


class LocalLauncher(QueueLauncher):
    cluster = "local"


def _stored_return(job: _Job) -> JobReturn:
    stored = JobReturn(overrides=job.overrides, status=JobStatus.COMPLETED)
    stored.return_value = score_of(job.result, job.metric)
    return stored
