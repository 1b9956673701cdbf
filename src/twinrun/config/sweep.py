"""Expand a sweep, and run it through the Hydra launcher that it names."""

import argparse
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from unittest import mock

import hydra
import yaml
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from twinrun.config.compose import (
    CONF,
    Request,
    advice,
    compose,
    own_hydra,
    parse,
    request_from,
    settings_from,
)
from twinrun.config.overrides import key_of, literal, protect
from twinrun.errors import TwinrunError
from twinrun.files import make_folder
from twinrun.settings import Settings, spell

JobFunction = Callable[[Request, int], None]
_SET_AT_LAUNCH = ("hydra.sweep.dir", "hydra.mode", "hydra.job.config.override_dirname.exclude_keys")


@dataclass(frozen=True)
class Job:
    varied: dict[str, str]  # key -> value, as typed
    settings: Settings

    @property
    def name(self) -> str:
        return " ".join(f"{key}={value}" for key, value in self.varied.items())


@dataclass(frozen=True)
class Sweep:
    overrides: list[str]
    jobs: list[Job]
    folder: Path
    folder_chosen: bool


def plan_sweep(overrides: Sequence[str]) -> Sweep:
    """Check every job's settings, so that a mistake in the last one shows before the first one trains."""
    overrides = [protect(override, sweep=True) for override in overrides]
    parsed = parse(overrides)
    swept = {override.key_or_group for override in parsed if override.is_sweep_override()}
    if hydra_keys := [key for key in swept if key.startswith("hydra") or key == "launcher"]:
        raise TwinrunError(f"{hydra_keys[0]} applies to the whole sweep. Give it one value.")
    jobs = []
    with advice(overrides):
        for job in BasicSweeper.split_arguments(parsed, None)[0]:
            config = compose(job)
            varied = {o.key_or_group: spell(o.value()) for o in parse(job) if o.key_or_group in swept}
            jobs.append(Job(varied, settings_from(config)))
        folder = Path(config.hydra.sweep.dir).expanduser()
    return Sweep(overrides, jobs, folder, "hydra.sweep.dir" in map(key_of, overrides))


def plan_arms(overrides: Sequence[str]) -> list[Job]:
    """Expand the overrides of `twinrun compare`."""
    for key in map(key_of, overrides):
        if key in ("resume", "launcher") or key.startswith("hydra"):
            raise TwinrunError(f"compare takes no {key}. It has the flags --out, --resume and --launcher.")
    jobs = plan_sweep(overrides).jobs
    if "seed" in jobs[0].varied:
        raise TwinrunError("compare varies the seed itself. Give one seed, the first, and their number with --seeds.")
    if len(jobs) < 2:
        raise TwinrunError("There is nothing to compare. Give a setting two values, as in data.shuffle=false,true.")
    return jobs


def claim_folder(sweep: Sweep) -> Path:
    folder = make_folder(sweep.folder, numbered=not sweep.folder_chosen)
    try:
        if any(folder.glob("*/result.json")):
            raise FileExistsError
        (folder / "multirun.yaml").touch(exist_ok=False)  # Hydra fills it in
    except FileExistsError:
        raise TwinrunError(f"{folder} already holds runs. Choose another hydra.sweep.dir.") from None
    return folder


def stored_sweep(folder: Path) -> Sweep | None:
    """Plan again the sweep that wrote a folder, if one did."""
    file = folder / "multirun.yaml"
    if not file.is_file():
        return None
    try:
        stored = yaml.safe_load(file.read_text(encoding="utf-8"))["hydra"]
        overrides, home = stored["overrides"]["task"] + stored["overrides"]["hydra"], stored["runtime"]["cwd"]
    except (yaml.YAMLError, ValueError, TypeError, KeyError):
        raise TwinrunError(f"{file} is damaged. Resume the jobs one by one, or start a new sweep.") from None
    overrides = [override for override in overrides if key_of(override) not in _SET_AT_LAUNCH]
    if "data.path" in map(key_of, overrides) and Path(home) != Path.cwd():
        raise TwinrunError(f"This sweep looks for its table from {home}. Continue it from there.")
    return replace(plan_sweep(overrides), folder=folder)


def launch(sweep: Sweep, folder: Path, function: JobFunction) -> None:
    """Call `function(request, number)` for each job, wherever the launcher runs it."""
    fixed = {key_of(override) for override in sweep.overrides} - sweep.jobs[0].varied.keys()
    arguments = [
        *(override for override in sweep.overrides if key_of(override) != "hydra.sweep.dir"),
        f"hydra.sweep.dir={literal(str(folder.absolute()))}",
        f"hydra.job.config.override_dirname.exclude_keys=[{','.join(map(literal, sorted(fixed)))}]",
    ]
    with advice(sweep.overrides):
        _hydra_main(["--multirun", *arguments], partial(_run_job, function))


def show(flags: Sequence[str], overrides: Sequence[str]) -> None:
    """Answer Hydra's own --cfg and --info."""
    with advice(overrides):
        _hydra_main([*(protect(override, sweep=False) for override in overrides), *flags], lambda config: None)


def _run_job(function: JobFunction, config: DictConfig) -> None:
    job = HydraConfig.get()
    typed = {key_of(override) for override in job.overrides.task}
    function(request_from(config, Path(job.runtime.output_dir), typed), job.job.num)


def _hydra_main(arguments: list[str], task: Callable[[DictConfig], None]) -> None:
    def main(config: DictConfig) -> None:
        task(config)

    with own_hydra(), _command_line(arguments):
        hydra.main(str(CONF), "config", version_base="1.3")(main)()


@contextmanager
def _command_line(arguments: list[str]) -> Iterator[None]:
    with (
        mock.patch.object(sys, "argv", ["twinrun", *arguments]),
        mock.patch.dict(os.environ, HYDRA_FULL_ERROR="1"),  # raise errors, in place of printing them and exiting
        # Python 3.14 added this check, and Hydra 1.3's lazy help text fails it.
        mock.patch.object(argparse.ArgumentParser, "_check_help", lambda *_: None, create=True),
    ):
        yield
