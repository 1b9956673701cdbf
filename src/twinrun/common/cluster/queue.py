"""Submit tasks as submitit jobs, wait for their results, and cancel those that are left when the command ends."""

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


class JobLost(TwinrunError):
    """A job crashed, was cancelled, or went down with its node."""


@dataclass
class Queue:
    cluster: Executor
    folder: Path  # for submitit's logs and pickles; it may end in %j, the job id
    parameters: Mapping[str, Any]  # submitit's, such as slurm_partition
    option: str  # the flag or key with which the user sets them, for messages
    say: Callable[[str], None]
    most_requeues: int = MOST_REQUEUES
    _waiting: dict[int, Any] = field(default_factory=dict)  # submitit's jobs, by the number of their task

    def __post_init__(self) -> None:
        self._executor(gpus=0)  # report a wrong parameter before any work is done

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
        """Submit the tasks, and yield an iterator of (index, result or TwinrunError), in the order that they end.

        Jobs that are unfinished when the block ends are cancelled.
        """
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
        """Wait for the jobs of a killed command in the same folder, which are still doing the same work."""
        if not (earlier := self._earlier_jobs()):
            return
        self.say(f"waiting for Slurm job {', '.join(slurm.arrays_of(earlier))}, which an earlier command submitted")
        try:
            for pause in _poll_intervals():
                time.sleep(pause)
                if not (earlier := self._earlier_jobs()):
                    return
        finally:
            slurm.cancel(earlier)

    def _earlier_jobs(self) -> list[str]:
        if self.cluster != "slurm" or not self._job_list.exists():
            return []
        submitted, scripts = self._job_list.read_text().split(), slurm.queued_scripts() or {}
        return [job for job in submitted if job in scripts and Path(scripts[job]).parent == self.logs.resolve()]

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
            reason = " ".join(str(error).replace("sbatch: error: ", "").split()).rstrip(".")
            raise TwinrunError(f"Slurm refuses {what}: {reason}. Check {self.option} and Slurm's limits.") from None
        self._waiting |= dict(zip(tasks, jobs, strict=True))
        with self._job_list.open("a") as file:
            file.writelines(f"{job.job_id}\n" for job in jobs)

    def _outcomes(self) -> Iterator[tuple[int, Any]]:
        pauses, next_poll, ended, just_ended = _poll_intervals(), 0.0, set[int](), set[int]()
        while self._waiting:
            time.sleep(0.2)
            if time.monotonic() > next_poll:
                # A job counts as ended at the second poll, as a shared filesystem may be slow to show its result.
                ended, just_ended = just_ended, self._ended()
                ended, next_poll = ended & just_ended, time.monotonic() + next(pauses)
            for number, job in list(self._waiting.items()):
                if number in ended or (job.paths.result_pickle.exists() and job.done()):
                    yield number, _outcome(self._waiting.pop(number))

    def _ended(self) -> set[int]:
        """Return the numbers of the tasks whose jobs have left the queue."""
        queued = slurm.queued_scripts() if self.cluster == "slurm" else None
        return {n for n, job in self._waiting.items() if (job.done() if queued is None else job.job_id not in queued)}


def _poll_intervals() -> Iterator[float]:
    """Yield growing pauses in seconds, to spare the scheduler that the whole cluster shares."""
    pause = 2.0
    while True:
        yield pause
        pause = min(pause * 1.1, 30.0)


def _outcome(job: Any) -> Any:
    """Return an ended job's result, or else a JobLost with the last line of its log."""
    if job.paths.result_pickle.exists() and job.exception() is None:
        return job.result()
    log = job.paths.stderr if job.paths.stderr.exists() else job.paths.stdout
    if not log.exists():
        return JobLost(f"Job {job.job_id} left the queue before it began.")
    lines = [line for line in log.read_text(errors="replace").splitlines() if line.strip()]
    # The job's own last line says more than srun's report of its exit.
    from_job = [line for line in lines if not line.startswith(("srun:", "submitit "))] or lines or ["it wrote no error"]
    return JobLost(f"Job {job.job_id} ended with no result: {from_job[-1].strip().rstrip('.')}. Its log is {log}")
