"""One run: check its command, claim its folder, and train it as Hydra's job."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from omegaconf import DictConfig

from twinrun.common.files import make_folder
from twinrun.errors import TwinrunError
from twinrun.training.config.compose import Composer, as_job
from twinrun.training.config.messages import explained_errors
from twinrun.training.config.overrides import key_of, literal
from twinrun.training.config.request import Request, score_of
from twinrun.training.folder import RunFolder
from twinrun.training.outputs import refuse_other_work
from twinrun.training.runs import Run, RunListener, refuse_to_overwrite


@dataclass(frozen=True)
class RunPlan:
    composer: Composer
    overrides: list[str]
    request: Request
    folder: Path
    folder_chosen: bool


def plan_run(composer: Composer, overrides: Sequence[str], config: DictConfig) -> RunPlan:
    typed = [key_of(override) for override in overrides]
    if swept := [override.input_line for override in composer.parse(overrides) if override.is_sweep_override()]:
        raise TwinrunError(f"{swept[0]} has several values. Add -m to sweep over them, or write a list as [a,b].")
    sweeping = [key for key in typed if key.startswith(("hydra.sweep", "hydra.launcher", "hydra/sweeper"))]
    if config.hydra.runtime.choices["hydra/launcher"] != "basic":
        sweeping.insert(0, "A launcher")
    if config.hydra.sweeper.get("params"):
        sweeping.insert(0, "hydra.sweeper.params")
    if sweeping:
        raise TwinrunError(f"{sweeping[0]} is for sweeps. Add -m, which also runs a single job, or remove it.")
    with as_job(config) as folder:
        request = Request.of(config, composer.compose)
    return RunPlan(composer, list(overrides), request, folder, "hydra.run.dir" in typed)


def run_single(plan: RunPlan, listener: RunListener) -> Run:
    outcomes: list[Run | Exception] = []
    with _claimed(plan) as folder:
        absolute = folder.absolute()

        def task(config: DictConfig) -> float | None:
            try:
                request = Request.of(config, plan.composer.compose)
                run = request.run(folder if folder.absolute() == absolute else absolute, listener)  # hydra.job.chdir
            except Exception as error:  # Hydra would add a line of its own
                outcomes.append(error)
                return None
            outcomes.append(run)
            return score_of(run.result, request.metric)

        with explained_errors(plan.overrides):
            plan.composer.app.run([*plan.overrides, f"hydra.run.dir={literal(str(absolute))}"], task)
        if isinstance(outcomes[0], Exception):
            raise outcomes[0]
        return outcomes[0]


@contextmanager
def _claimed(plan: RunPlan) -> Iterator[Path]:
    """Yield the run's folder. Hydra needs it before the table is checked, so after an error an empty one goes."""
    if resume := plan.request.resume:
        RunFolder.open(resume)
        if not plan.folder_chosen or plan.folder.resolve() == resume.resolve():
            yield resume
            return
    new_parents = [parent for parent in plan.folder.parents if not parent.exists()]
    is_new = not (plan.folder_chosen and plan.folder.exists())
    folder = make_folder(plan.folder, numbered=not plan.folder_chosen)
    refuse_to_overwrite(folder)
    refuse_other_work(folder, "hydra.run.dir")
    RunFolder(folder).refuse_other_frame(plan.request.settings, "hydra.run.dir")
    try:
        yield folder
    except BaseException:
        with suppress(OSError):  # it is not empty
            for empty in [folder] * is_new + new_parents:
                empty.rmdir()
        raise
