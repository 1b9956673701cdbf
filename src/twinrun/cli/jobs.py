"""The work of `twinrun train`: one run, or the jobs of a sweep."""

import shlex
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from twinrun.config.compose import Request, read_request
from twinrun.config.sweep import Sweep, claim_folder, launch, plan_sweep, stored_sweep
from twinrun.data.table import Table
from twinrun.errors import TwinrunError
from twinrun.files import exclusive
from twinrun.report.run import describe_table, summarise_run, summarise_sweep
from twinrun.training.devices import MissingDevice
from twinrun.training.folder import RunFolder
from twinrun.training.result import Result, Status
from twinrun.training.runs import Audience, Run, resume_run, start_run


def train_one(overrides: Sequence[str]) -> int:
    request = read_request(overrides)
    if request.resume and (sweep := stored_sweep(request.resume)):
        if len(overrides) > 1:
            raise TwinrunError(f"A sweep continues as it began. Give only resume={request.resume}, or one of its jobs.")
        return _run_sweep(sweep, sweep.folder)
    folders: list[Path] = []
    with _advice_if_interrupted(folders):
        run = request.run(Audience(True, _print_table, folders.append))
    print(summarise_run(run))
    if run.result.status != "completed":
        kept = f" The best checkpoint is kept in {run.folder}." if run.result.best else ""
        raise TwinrunError(f"{run.result.reason}{kept}")
    return 0


def train_sweep(overrides: Sequence[str]) -> int:
    sweep = plan_sweep(overrides)
    return _run_sweep(sweep, claim_folder(sweep))


@contextmanager
def _advice_if_interrupted(folders: list[Path]) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        if folders and not isinstance(error, Exception):
            command = shlex.join(["twinrun", "train", f"resume={folders[0]}"])
            print(f"Interrupted. To continue: {command}", file=sys.stderr)
        raise


def _run_sweep(sweep: Sweep, folder: Path) -> int:
    lost = Result(status="interrupted", reason="The sweep was stopped before this job began.")
    with exclusive(folder), _advice_if_interrupted([folder]):
        try:
            launch(sweep, folder, partial(_run_job, [job.name for job in sweep.jobs]))
        except Exception as error:  # the launcher lost a process; the other jobs' results are on disk
            lost = Result(status="failed", reason=f"The launcher gave no result: {_first_line(error)}")
        finally:
            runs = _collect(sweep, folder, lost)
            print(summarise_sweep(folder, sweep.jobs, runs))
    return 0 if all(run.result.status in ("completed", "skipped") for run in runs) else 2


def _run_job(names: list[str], request: Request, number: int) -> None:
    """Never raise an error: Hydra would drop the rest of the sweep's results."""
    print(f"job {number}: {names[number]}", file=sys.stderr)
    folder = RunFolder(request.folder)
    audience = Audience(sys.stderr.isatty(), _print_table if number == 0 else lambda table: None)
    try:
        if folder.holds_run and folder.read_result().job == number:  # the sweep was resumed, or Slurm requeued the job
            resume_run(folder.path, {}, audience)
        elif request.resume:
            run = resume_run(request.resume, request.changes, audience, copy_to=folder.path)
            run.result.job = number
            folder.write_result(run.result)
        else:
            start_run(request.settings, folder.path, audience, job=number)
    except Exception as error:
        if not folder.holds_run:
            status: Status = "skipped" if isinstance(error, MissingDevice) else "failed"
            folder.write_settings(request.settings)
            folder.write_result(Result(status=status, reason=_first_line(error), job=number))


def _collect(sweep: Sweep, folder: Path, lost: Result) -> list[Run]:
    runs = [Run(Path(), job.settings, lost) for job in sweep.jobs]
    for file in folder.rglob("result.json"):
        result = RunFolder(file.parent).read_result()
        if result.status == "running":  # its process was killed
            result.status, result.reason = lost.status, lost.reason if lost.status == "failed" else None
        if result.job is not None:
            runs[result.job] = Run(file.parent, sweep.jobs[result.job].settings, result)
    return runs


def _print_table(table: Table) -> None:
    if table.scaled:  # iris is taken as it is, with nothing to decide
        print(describe_table(table), flush=True)


def _first_line(error: Exception) -> str:
    text = str(error).strip().partition("\n")[0]
    return text if isinstance(error, TwinrunError) else f"{type(error).__name__}: {text}"
