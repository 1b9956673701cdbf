"""Submit tasks, wait for them, and leave none behind."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from twinrun.common.cluster import slurm
from twinrun.common.cluster.task import Task
from twinrun.common.signals import deferred_signals
from twinrun.errors import TwinrunError

Executor = Literal["slurm", "local"]
MOST_REQUEUES = 1000  # a task gives up by itself when it makes no progress


class Lost(TwinrunError):
    """A job crashed, was cancelled, or went down with its node."""


@dataclass
class Queue:
    cluster: Executor
    folder: Path  # submitit's; it may end in %j
    parameters: Mapping[str, Any]  # submitit's, such as slurm_partition
    option: str  # where the user sets those
    say: Callable[[str], None]
    most_requeues: int = MOST_REQUEUES
    _waiting: dict[int, Any] = field(default_factory=dict)  # submitit's jobs, by the number of their task

    def __post_init__(self) -> None:
        self._executor(gpus=0)  # so that a wrong parameter shows at once

    @property
    def logs(self) -> Path:
        return Path(str(self.folder.absolute()).partition("%")[0])

    def call(self, task: Task) -> Any:
        """Run one task, and return its result or raise its error."""
        with self.submitted([task]) as outcomes:
            _, outcome = next(outcomes)
        if isinstance(outcome, TwinrunError):
            raise outcome
        return outcome

    @contextmanager
    def submitted(self, tasks: Sequence[Task]) -> Iterator[Iterator[tuple[int, Any]]]:
        """Yield each task's number with its result or its TwinrunError, as they end. Cancel the rest afterwards."""
        try:
            for gpus in sorted({task.gpus for task in tasks}):  # all jobs of an array get the same resources
                with deferred_signals():  # jobs cannot be cancelled until their ids are known
                    self._submit({number: task for number, task in enumerate(tasks) if task.gpus == gpus}, gpus)
            yield self._outcomes()
        finally:
            unfinished, self._waiting = self._waiting.values(), {}
            if self.cluster == "slurm":
                slurm.cancel(job.job_id for job in unfinished)
            else:
                for job in unfinished:
                    job.cancel()

    def await_earlier_jobs(self) -> None:
        """A command that was killed could not cancel its jobs. They do the same work, so let them finish it."""
        if not (earlier := self._earlier_jobs()):
            return
        self.say(f"waiting for Slurm job {', '.join(slurm.arrays_of(earlier))}, which an earlier command submitted")
        try:
            for pause in _pauses():
                time.sleep(pause)
                if not (earlier := self._earlier_jobs()):
                    return
        finally:
            slurm.cancel(earlier)

    def _earlier_jobs(self) -> list[str]:
        if self.cluster != "slurm" or not self._job_list.exists():
            return []
        ours, scripts = self._job_list.read_text().split(), slurm.queued_scripts() or {}
        return [job for job in ours if job in scripts and Path(scripts[job]).parent == self.logs.resolve()]

    @property
    def _job_list(self) -> Path:
        return self.logs / "jobs.txt"

    def _executor(self, gpus: int) -> Any:
        try:
            import submitit
        except ImportError:
            raise TwinrunError("This needs submitit. In twinrun's folder, run: pip install '.[slurm]'") from None
        parameters = dict(self.parameters)
        if gpus and not slurm.asks_for_gpus(parameters):
            parameters["gpus_per_node"] = gpus
        try:
            requeues: dict[str, Any] = {f"{self.cluster}_max_num_timeout": self.most_requeues}
            executor = submitit.AutoExecutor(self.folder, self.cluster, **requeues)
            executor.update_parameters(**parameters)
        except RuntimeError as error:
            raise TwinrunError(f"Slurm is not available: {error} The launcher submitit_local rehearses here.") from None
        except (NameError, AssertionError, TypeError, ValueError) as error:
            problem = str(error).splitlines()[0]
            raise TwinrunError(f"submitit refuses a parameter: {problem} Check {self.option}.") from None
        return executor

    def _submit(self, tasks: Mapping[int, Task], gpus: int) -> None:
        from submitit.core.utils import FailedJobError, FailedSubmissionError

        try:
            jobs = self._executor(gpus).submit_array(list(tasks.values()))
        except (FailedJobError, FailedSubmissionError) as error:
            what = f"{len(tasks):,} job{'s' * (len(tasks) > 1)}" + (f" with {gpus} GPU each" if gpus else "")
            said = " ".join(str(error).replace("sbatch: error: ", "").split()).rstrip(".")
            raise TwinrunError(f"Slurm refuses {what}: {said}. Check {self.option} and Slurm's limits.") from None
        self._waiting |= dict(zip(tasks, jobs, strict=True))
        with self._job_list.open("a") as file:
            file.writelines(f"{job.job_id}\n" for job in jobs)

    def _outcomes(self) -> Iterator[tuple[int, Any]]:
        pauses, next_look, gone, newly_gone = _pauses(), 0.0, set[int](), set[int]()
        while self._waiting:
            time.sleep(0.2)
            if time.monotonic() > next_look:
                # One more pause gives a shared filesystem time to show the result of a job that has ended.
                gone, newly_gone = newly_gone, self._gone()
                gone, next_look = gone & newly_gone, time.monotonic() + next(pauses)
            for number, job in list(self._waiting.items()):
                if number in gone or (job.paths.result_pickle.exists() and job.done()):
                    yield number, _outcome(self._waiting.pop(number))

    def _gone(self) -> set[int]:
        queued = slurm.queued_scripts() if self.cluster == "slurm" else None
        return {n for n, job in self._waiting.items() if (job.done() if queued is None else job.job_id not in queued)}


def _pauses() -> Iterator[float]:
    """Seconds between two questions to the scheduler, which the whole cluster shares."""
    pause = 2.0
    while True:
        yield pause
        pause = min(pause * 1.1, 30.0)


def _outcome(job: Any) -> Any:
    if job.paths.result_pickle.exists() and job.exception() is None:
        return job.result()
    log = job.paths.stderr if job.paths.stderr.exists() else job.paths.stdout
    if not log.exists():
        return Lost(f"Job {job.job_id} left the queue before it began.")
    lines = [line for line in log.read_text(errors="replace").splitlines() if line.strip()]
    # The job's own last words say more than srun's report of its exit.
    own = [line for line in lines if not line.startswith(("srun:", "submitit "))] or lines or ["it wrote no error"]
    return Lost(f"Job {job.job_id} ended with no result: {own[-1].strip().rstrip('.')}. Its log is {log}")
