"""Expand a sweep into its jobs, and check every one before the first trains."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice, product
from pathlib import Path
from typing import Any

from hydra.core.override_parser.types import ChoiceSweep, IntervalSweep, Override, RangeSweep
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from twinrun.errors import TwinrunError
from twinrun.settings import Settings, spell
from twinrun.training.config.compose import COMMAND_KEYS, Composer, as_job, sweep_folder
from twinrun.training.config.messages import explained_errors
from twinrun.training.config.overrides import key_of, literal, quote_values
from twinrun.training.config.request import Request

MOST_JOBS = 10_000
_LEFT_OUT_OF_NAMES = "hydra.job.config.override_dirname.exclude_keys"


@dataclass(frozen=True)
class Job:
    varied: dict[str, str]  # key -> value, as typed
    request: Request
    folder: Path
    hydra: Any  # Hydra's own part of its config

    @property
    def name(self) -> str:
        return job_name(self.varied)

    @property
    def settings(self) -> Settings:
        return self.request.settings


@dataclass(frozen=True)
class SweepPlan:
    composer: Composer
    overrides: list[str]
    config: DictConfig  # the sweep's own
    fixed: set[str]  # the typed keys that all jobs share
    jobs: list[Job]  # if a sweeper plugin chooses the jobs, these are only samples
    is_grid: bool
    folder: Path
    folder_chosen: bool
    continued: bool = False


def job_name(varied: dict[str, str]) -> str:
    return " ".join(f"{key}={value}" for key, value in varied.items())


def plan_sweep(composer: Composer, overrides: Sequence[str]) -> SweepPlan:
    typed = composer.parse(overrides)
    for override in typed:
        key = override.key_or_group
        if override.is_sweep_override() and (key.startswith("hydra") or key in ("launcher", "optimized_metric")):
            raise TwinrunError(f"{key} applies to the whole sweep. Give it one value.")
        if key == "hydra.run.dir":
            raise TwinrunError("hydra.run.dir is for a single run. A sweep's folder is hydra.sweep.dir.")
    config = composer.compose(overrides, RunMode.MULTIRUN)
    is_grid = config.hydra.runtime.choices["hydra/sweeper"] == "basic"
    with explained_errors(overrides):
        declared = composer.parse(
            [f"{key}={value}" for key, value in (config.hydra.sweeper.get("params") or {}).items()]
        )
        folder = sweep_folder(config)
        left_out = {*OmegaConf.select(config, _LEFT_OUT_OF_NAMES)}
    # As in Hydra, a typed key replaces a declared one.
    axes = {o.get_key_element(): o for o in (*declared, *typed) if not o.is_hydra_override()}
    if is_grid and any(map(_is_shuffled, axes.values())):
        return plan_sweep(composer, _with_orders_drawn(overrides, [*axes.values()]))
    fixed = {override.key_or_group for override in axes.values() if not override.is_sweep_override()}
    overrides = [override for override in overrides if key_of(override) != _LEFT_OUT_OF_NAMES]
    overrides.append(f"{_LEFT_OUT_OF_NAMES}=[{','.join(map(literal, sorted(fixed | left_out)))}]")

    for_hydra = [override for override in overrides if key_of(override).startswith(("hydra.", "hydra/"))]
    # A product is in the order of Hydra's basic sweeper.
    points = product(*_choices([*axes.values()])) if is_grid else [[_sample(axis) for axis in axes.values()]] * 2
    jobs = [_plan_job(composer, config, [*for_hydra, *point], fixed, number) for number, point in enumerate(points)]
    chosen = "hydra.sweep.dir" in map(key_of, overrides)
    return SweepPlan(composer, overrides, config, fixed, jobs, is_grid, folder, chosen)


def plan_arms(composer: Composer, overrides: Sequence[str]) -> list[Job]:
    """Expand the overrides of `twinrun compare`."""
    for key in map(key_of, overrides):
        if key in (*COMMAND_KEYS, "launcher") or key.startswith("hydra"):
            raise TwinrunError(f"compare takes no {key}. It has the flags --out, --resume, --trust and --launcher.")
    plan = plan_sweep(composer, [quote_values(override, sweep=True) for override in overrides])
    if any(job.settings.logger != Settings().logger for job in plan.jobs):
        raise TwinrunError("compare takes no logger, as it keeps no single run. It writes TensorBoard curves itself.")
    if "seed" in plan.jobs[0].varied:
        raise TwinrunError("compare varies the seed itself. Give one seed, the first, and their number with --seeds.")
    if len(plan.jobs) < 2 or not plan.is_grid:
        raise TwinrunError("There is nothing to compare. Give a setting two values, as in data.shuffle=false,true.")
    return plan.jobs


def first_values(axis: Override, count: int) -> list[str]:
    """Return the first `count` values of a swept key, without listing a range of billions."""
    if isinstance(sweep := axis.value(), RangeSweep) and list(islice(sweep.range(), count - 1, count)):
        sweep.shuffle = False  # Hydra would list all of it first
    return list(islice(axis.sweep_string_iterator(), count))


def varied_values(overrides: Sequence[Override], fixed: set[str]) -> dict[str, str]:
    own = (override for override in overrides if not override.is_hydra_override())
    return {override.key_or_group: spell(override.value()) for override in own if override.key_or_group not in fixed}


def _is_shuffled(axis: Override) -> bool:
    return isinstance(sweep := axis.value(), ChoiceSweep | RangeSweep) and sweep.shuffle


def _with_orders_drawn(overrides: Sequence[str], axes: list[Override]) -> list[str]:
    """Replace each shuffle(...) with one fixed order, or the jobs' numbers would change with every resume."""
    drawn = {
        axis.input_line: f"{axis.get_key_element()}=choice({','.join(own.partition('=')[2] for own in spellings)})"
        for axis, spellings in zip(axes, _choices(axes), strict=True)
        if _is_shuffled(axis)
    }
    return [*(drawn.pop(override, override) for override in overrides), *drawn.values()]


def _choices(axes: list[Override]) -> list[list[str]]:
    if endless := [axis.input_line for axis in axes if axis.is_interval_sweep()]:
        raise TwinrunError(f"{endless[0]} needs a sweeper plugin that samples it. List its values, or use range().")
    choices = list(map(_spellings, axes))
    if empty := [axis.input_line for axis, values in zip(axes, choices, strict=True) if not values]:
        raise TwinrunError(f"{empty[0]} has no values, so the sweep has no jobs. Check its range or its pattern.")
    if math.prod(map(len, choices)) > MOST_JOBS:
        raise TwinrunError(
            f"The sweep has more than {MOST_JOBS:,} jobs. Split it up, or for many seeds use `twinrun compare`."
        )
    return choices


def _spellings(axis: Override) -> list[str]:
    if not axis.is_sweep_override():
        return [str(axis.input_line)]
    return [f"{axis.get_key_element()}={value}" for value in first_values(axis, MOST_JOBS + 1)]


def _sample(axis: Override) -> str:
    if isinstance(interval := axis.value(), IntervalSweep):
        return f"{axis.get_key_element()}={interval.start}"
    return _spellings(axis)[0]


def _plan_job(composer: Composer, sweep: DictConfig, overrides: list[str], fixed: set[str], number: int) -> Job:
    config = composer.compose(overrides)
    OmegaConf.copy_cache(sweep, config)  # so that ${now:...} is the sweep's
    varied = varied_values(composer.parse(overrides), fixed)
    if _sweep_wide(config) != _sweep_wide(sweep):
        raise TwinrunError(
            f"The job {job_name(varied)} brings its own launcher, sweeper or hydra.sweep.dir, which apply to a whole "
            "sweep. Run it as a sweep of its own."
        )
    with as_job(config, number) as folder:
        return Job(varied, Request.of(config, composer.compose), folder, OmegaConf.to_container(config.hydra))


def _sweep_wide(config: DictConfig) -> list[Any]:
    sweep: Any = OmegaConf.to_container(config.hydra.sweep)
    return [sweep["dir"], *(OmegaConf.to_container(node) for node in (config.hydra.launcher, config.hydra.sweeper))]
