"""Resume a sweep: plan it again from the command that Hydra keeps in its multirun.yaml."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf

from twinrun.common import trees
from twinrun.errors import TwinrunError
from twinrun.tables.sources import STORED_FRAME
from twinrun.training.config.app import App
from twinrun.training.config.compose import Composer
from twinrun.training.config.overrides import key_of, literal
from twinrun.training.config.sweep_plan import SweepPlan, plan_sweep
from twinrun.training.consistency import contradiction, first_change, open_run
from twinrun.training.folder import RunFolder
from twinrun.training.migration import keeping_rules
from twinrun.training.trust import custom_code, refuse_code

_LAUNCHER_CHOICES = ("launcher", "hydra/launcher")
# The parts of Hydra's own config that import or run what they name.
_RUNS_CODE = ("callbacks", "job.env_set", "launcher.setup", "hydra_logging.root", "job_logging.root")


def holds_sweep(folder: Path) -> bool:
    return (folder / "multirun.yaml").is_file()


def sets_launcher(override: str) -> bool:
    return (key := key_of(override)) in _LAUNCHER_CHOICES or key.startswith("hydra.launcher.")


def plan_stored_sweep(folder: Path, trust: bool, launcher_overrides: list[str]) -> SweepPlan:
    """`launcher_overrides` change the stored launcher's settings, or replace them all if they choose a launcher."""
    app, overrides, cwd = _read_command(folder / "multirun.yaml")
    changed = {"hydra.launcher._target_", *map(key_of, launcher_overrides)}  # each start of a sweep sets the former
    new_launcher = not changed.isdisjoint(_LAUNCHER_CHOICES)
    overrides = [own for own in overrides if key_of(own) not in changed and not (new_launcher and sets_launcher(own))]
    overrides += launcher_overrides
    if begun := _jobs_in(folder):
        overrides = keeping_rules(overrides, RunFolder(begun[0]).read_settings())
    replaced = {"trust": str(trust), "hydra.sweep.dir": literal(str(folder))}
    if (folder / STORED_FRAME).exists():
        replaced["data.path"] = literal(str((folder / STORED_FRAME).absolute()))
    overrides = [override for override in overrides if key_of(override) not in replaced]
    if not trust:  # composing would already import a package on the search path
        refuse_code(search_path(app, overrides), folder, "add trust=true")
    plan = plan_sweep(Composer(app), [*overrides, *(f"++{key}={value}" for key, value in replaced.items())])
    if not plan.is_grid:
        raise TwinrunError(f"A sweeper plugin chose the jobs of {folder}. Resume them one by one, or sweep again.")
    if plan.jobs[0].settings.data.path and "data.path" not in replaced and cwd != Path.cwd():
        raise TwinrunError(f"This sweep looks for its table from {cwd}. Continue it from there.")
    if not trust:
        in_jobs = [name for job in plan.jobs for name in (*custom_code(job.settings), *code_in_hydra(job.hydra))]
        refuse_code(in_jobs + code_in_hydra(OmegaConf.to_container(plan.config.hydra)), folder, "add trust=true")
    _check_jobs(plan, folder, trust)
    return replace(plan, continued=True)


def _jobs_in(folder: Path) -> list[Path]:
    """Return the folders of the jobs that have begun."""
    runs = (RunFolder(file.parent) for file in folder.rglob("result.json"))
    return sorted(run.path for run in runs if run.read_result().job is not None and run.holds_run)


def _check_jobs(plan: SweepPlan, folder: Path, trust: bool) -> None:
    """The runs in the folder must be whole, and be those that the command makes."""
    command = folder / "multirun.yaml"
    for run in _jobs_in(folder):
        result = RunFolder(run).read_result()
        _, settings = open_run(run, trust, "add trust=true")
        if result.job is None or result.job not in range(len(plan.jobs)):
            raise contradiction(command, run, f"It has no job {result.job}")
        job = plan.jobs[result.job]
        # Loggers and callbacks may name a time or a folder, and a job that resumes a run takes that run's settings.
        if not job.request.resume and (change := first_change(settings, job.settings, ("logger", "callbacks"))):
            raise contradiction(command, run / "settings.yaml", change)
        if result.varied and result.varied != job.varied:
            raise contradiction(command, run / "result.json", f"One has the job {job.name}")


def _read_command(file: Path) -> tuple[App, list[str], Path]:
    try:
        config = yaml.safe_load(text := file.read_text(encoding="utf-8"))
        if not text.endswith("\n") or not config.keys() >= {"seed", "data", "model", "optimizer", "trainer"}:
            raise ValueError  # it is cut short
        stored = config["hydra"]
        sources = {source["provider"]: Path(source["path"]) for source in stored["runtime"]["config_sources"]}
        app = App(sources.get("command-line"), stored["job"]["config_name"])
        return app, stored["overrides"]["task"] + stored["overrides"]["hydra"], Path(stored["runtime"]["cwd"])
    except (yaml.YAMLError, ValueError, TypeError, KeyError, AttributeError):
        raise TwinrunError(f"{file} is damaged. Resume the jobs one by one, or start a new sweep.") from None


def search_path(app: App, overrides: list[str]) -> list[str]:
    """List what sets `hydra.searchpath`, which can import a package: overrides, or the primary config."""
    named = [override for override in overrides if key_of(override).strip() == "hydra.searchpath"]
    return named + ([f"--config-name {app.config_name}"] if app.config_name != "config" and _sets_path(app) else [])


def _sets_path(app: App) -> bool:
    file = (app.config_dir or Path()) / f"{str(app.config_name).removesuffix('.yaml')}.yaml"
    return file.exists() and OmegaConf.select(OmegaConf.load(file), "hydra.searchpath") is not None


def code_in_hydra(config: Any) -> list[str]:
    """List the settings in Hydra's own config that run code. Launchers and sweepers can only be installed plugins."""
    return [
        f"hydra.{key}={value}"
        for key, value in trees.walk(config)
        if value is not None
        and (key.startswith(_RUNS_CODE) or "_target_" in key.split(".")[2:] or _is_computed(key, value))
    ]


def _is_computed(key: str, value: object) -> bool:
    """Whether a launcher's or sweeper's value uses a resolver, which could produce a `_target_`."""
    return key.startswith(("launcher.", "sweeper.")) and "${oc." in "".join(str(value).split())
