"""Run a planned sweep through Hydra's sweeper and launcher, and collect what its jobs leave."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.plugins import Plugins
from omegaconf import DictConfig

from twinrun.common.files import claim, make_folder, require_absent
from twinrun.errors import TwinrunError, describe
from twinrun.training.config.compose import task_overrides
from twinrun.training.config.overrides import key_of, literal
from twinrun.training.config.request import Request, score_of
from twinrun.training.config.sweep_plan import SweepPlan, job_name, varied_values
from twinrun.training.devices import MissingDevice
from twinrun.training.folder import RunFolder
from twinrun.training.outputs import refuse_other_work
from twinrun.training.result import HIGHER_IS_BETTER, Result, Status
from twinrun.training.runs import Run, RunListener, resume_run
from twinrun.training.trust import custom_code

_SUBMITIT = "hydra_plugins.hydra_submitit_launcher.submitit_launcher"


@dataclass(frozen=True)
class Sweep:
    folder: Path
    runs: list[Run]  # by job number; `result.varied` holds each one's values of the swept keys
    metric: str | None = None  # optimized_metric

    @property
    def best_by_target(self) -> list[Run]:
        """Scores compare only between jobs with the same target and task."""
        groups: dict[tuple[str, str], list[Run]] = {}
        for run in self.runs:
            if run.result.status == "completed":
                groups.setdefault((run.result.task, run.result.data.target), []).append(run)
        pick = max if self.metric in HIGHER_IS_BETTER else min
        return [pick(runs, key=lambda run: score_of(run.result, self.metric)) for runs in groups.values()]

    @property
    def best(self) -> Run | None:
        """None if no job completed, or if they predict different things."""
        best = self.best_by_target
        return best[0] if len(best) == 1 else None


def prepare_folder(plan: SweepPlan) -> Path:
    """Check each job's folder and Trainer, and then create the sweep's folder, unless the sweep is being resumed."""
    from twinrun.training.trainer import check_settings

    _check_job_folders(plan)
    # Neither the seed nor the data can change the outcome of this check.
    for settings in {replace(job.settings, seed=0, data=plan.jobs[0].settings.data) for job in plan.jobs}:
        check_settings(settings)
    if plan.continued:
        return plan.folder
    folder = make_folder(plan.folder, numbered=not plan.folder_chosen)
    taken = TwinrunError(f"{folder} already holds runs. Choose another hydra.sweep.dir.")
    if any(folder.rglob("result.json")):
        raise taken
    refuse_other_work(folder, "hydra.sweep.dir")
    require_absent(folder, ["sweep.csv", "sweep.png"], "hydra.sweep.dir")
    RunFolder(folder).refuse_other_frame(plan.jobs[0].settings, "hydra.sweep.dir")
    for job in plan.jobs if plan.folder_chosen else ():
        refuse_other_work(job.folder, "hydra.sweep.subdir")
    try:
        (folder / "multirun.yaml").touch(exist_ok=False)  # Hydra fills it in
    except FileExistsError:  # another sweep has just begun here
        raise taken from None
    return folder


def run_sweep(plan: SweepPlan, folder: Path, listener: RunListener, on_end: Callable[[Sweep], None]) -> Sweep:
    """Run the jobs, and return the sweep. `on_end` is called with it too, even after Ctrl-C."""
    replaced = {"hydra.sweep.dir": str(folder.absolute())}
    if (own := RunFolder(folder).keep_frame(plan.jobs[0].settings)) != plan.jobs[0].settings:
        replaced["data.path"] = str(own.data.path)
    module, _, launcher = plan.config.hydra.launcher._target_.rpartition(".")
    if module == _SUBMITIT:
        replaced["hydra.launcher._target_"] = _register_launcher(launcher)
    overrides = [override for override in plan.overrides if key_of(override) not in replaced]
    arguments = ["--multirun", *overrides, *(f"{key}={literal(value)}" for key, value in replaced.items())]
    # A job that was given a GPU and finds none has failed.
    without_gpu: Status = "failed" if launcher == "SlurmLauncher" else "skipped"
    lost = Result(status="interrupted", reason="The sweep was stopped before this job began.")

    def conclude() -> Sweep:
        on_end(sweep := Sweep(folder, _collect(plan, folder, lost), plan.jobs[0].request.metric))
        return sweep

    with claim(folder, check=None):
        try:
            plan.composer.app.run(arguments, partial(_run_job, plan.fixed, listener, without_gpu))
        except TwinrunError:  # from the launcher, which could not submit the jobs
            if not plan.continued and not any(folder.rglob("result.json")):
                (folder / "multirun.yaml").unlink()  # the mended command may have the folder
            raise
        except Exception as error:
            if not plan.is_grid:
                conclude()
                raise TwinrunError(f"The sweeper stopped: {_first_line(error)} Check hydra.sweeper.") from error
            # The launcher lost a process. The other jobs' results are on disk.
            lost = Result(status="failed", reason=f"The launcher gave no result: {_first_line(error)}")
        except BaseException:
            conclude()
            raise
        return conclude()


def _register_launcher(name: str) -> str:
    """Return the `_target_` that stands in for one of Hydra's submitit launchers."""
    from hydra_plugins import _twinrun_launchers

    Plugins.instance().register(getattr(_twinrun_launchers, name))
    return f"{_twinrun_launchers.__name__}.{name}"


def _check_job_folders(plan: SweepPlan) -> None:
    numbers: dict[Path, int] = {}
    for number, job in enumerate(plan.jobs):
        folder = job.folder.resolve()
        if (first := numbers.setdefault(folder, number)) != number:
            raise TwinrunError(
                f"Jobs {first} and {number} would share the folder {job.folder}. "
                "Put ${hydra.job.num} into hydra.sweep.subdir."
            )
        if not folder.is_relative_to(plan.folder.resolve()):
            raise TwinrunError(
                f"Job {number} would write to {job.folder}, outside the sweep. Check hydra.sweep.subdir."
            )


def _run_job(fixed: set[str], listener: RunListener, without_gpu: Status, config: DictConfig) -> float:
    """Hydra's task function. An error is stored and not raised, as Hydra would then drop the other results."""
    job = HydraConfig.get()
    varied = varied_values(OverridesParser.create().parse_overrides(task_overrides(job)), fixed)
    folder, sweep_job = RunFolder(Path(job.runtime.output_dir)), Result(job=job.job.num, varied=varied)
    listener.on_job(job.job.num, job_name(varied))
    if job.job.num:
        listener = replace(listener, on_table=lambda table: None)
    request = None
    try:
        request = Request.of(config, partial(hydra.compose, job.job.config_name))
        if folder.holds_run and folder.read_result().job == sweep_job.job:  # it was resumed, or requeued by Slurm
            # The command that started this job names the same code, unless the folder has been tampered with.
            trust = request.trust or custom_code(folder.read_settings()) == custom_code(request.settings)
            return score_of(resume_run(folder.path, {}, listener, trust=trust).result, request.metric)
        if not folder.holds_run:
            (folder.path / "result.json").unlink(missing_ok=True)  # it says why an earlier try never began
        return score_of(request.run(folder.path, listener, sweep_job).result, request.metric)
    except Exception as error:
        if folder.holds_run:
            listener.on_job(job.job.num, _first_line(error))
        else:
            status = without_gpu if isinstance(error, MissingDevice) else "failed"
            folder.write_result(replace(sweep_job, status=status, reason=_first_line(error)))
            if request:
                folder.write_settings(request.settings)
        return score_of(Result(), request.metric if request else None)


def _collect(plan: SweepPlan, folder: Path, lost: Result) -> list[Run]:
    """Read the jobs' results from disk. A job that left none gets a copy of `lost`."""
    planned = dict(enumerate(plan.jobs if plan.is_grid else []))
    runs = {n: Run(Path(), job.settings, replace(lost, job=n, varied=job.varied)) for n, job in planned.items()}
    for file in folder.rglob("result.json"):
        own = RunFolder(file.parent)
        result = own.read_result()
        if result.job is None:
            continue
        if result.status == "running":  # its process was killed
            result.status, result.reason = lost.status, lost.reason if lost.status == "failed" else None
        if result.job in planned:
            result.varied = planned[result.job].varied
        runs[result.job] = Run(own.path, own.read_settings() if own.holds_run else plan.jobs[0].settings, result)
    return [runs[number] for number in sorted(runs)]


def _first_line(error: Exception) -> str:
    return describe(error).strip().partition("\n")[0]
