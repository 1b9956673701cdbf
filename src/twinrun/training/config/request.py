"""What one job's config asks for, and the score that its task function returns."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from twinrun.common import trees
from twinrun.common.files import plain
from twinrun.errors import TwinrunError, suggest
from twinrun.settings import Settings
from twinrun.tables.table import Table
from twinrun.training.config.compose import settings_from, settings_tree, task_overrides
from twinrun.training.config.overrides import key_of
from twinrun.training.result import HIGHER_IS_BETTER, LOSS, METRICS, Result
from twinrun.training.runs import Run, RunListener, resume_run, start_run
from twinrun.training.workdir import working_folder

_SET_BY_EXPERIMENTS = ("data.loader", "data.shuffle", "data.passes_per_epoch")


@dataclass(frozen=True)
class Request:
    settings: Settings
    resume: Path | None
    changes: dict[str, Any]  # the settings that the command chose, which is what `resume` applies to a stored run
    trust: bool
    metric: str | None

    @staticmethod
    def of(config: DictConfig, compose: Callable[[list[str]], DictConfig]) -> "Request":
        """Read a job's config, within that job. `compose` composes the same application with other overrides."""
        settings, resume = settings_from(config), config.get("resume")
        if resume:
            resume = Path(str(resume)).expanduser()
            resume = working_folder() / resume if HydraConfig.get().job.chdir else resume
        changes = _chosen(settings, config, compose) if resume else {}
        return Request(settings, resume, changes, is_trusted(config.get("trust", False)), optimized_metric(config))

    def run(self, folder: Path, listener: RunListener, sweep_job: Result | None = None) -> Run:
        """Start or resume the run. In a sweep, `sweep_job` holds its number and its swept values."""
        if self.resume:
            return resume_run(
                self.resume, self.changes, listener, trust=self.trust, copy_to=folder, sweep_job=sweep_job
            )

        def check_metric(table: Table) -> None:
            listener.on_table(table)
            if self.metric not in (None, *METRICS[table.task]):
                raise TwinrunError(f"{table.task.capitalize()} has no {self.metric}. Choose another optimized_metric.")

        return start_run(self.settings, folder, replace(listener, on_table=check_metric), sweep_job)


def score_of(result: Result, metric: str | None) -> float:
    """Return a run's best validation score. One that did not complete gets the worst there is."""
    worst = -math.inf if metric in HIGHER_IS_BETTER else math.inf
    return result.best.get(metric or LOSS[result.task], worst) if result.status == "completed" else worst


def is_trusted(value: object) -> bool:
    if not isinstance(value, bool):
        raise TwinrunError(f"trust={value} is not possible. It must be true or false.")
    return value


def optimized_metric(config: DictConfig) -> str | None:
    if (metric := config.get("optimized_metric")) is None:
        return None
    name, known = str(metric).removeprefix("val/"), [name for names in METRICS.values() for name in names]
    if name not in known:
        raise TwinrunError(f"optimized_metric={metric} is no validation score. {suggest(name, known)}")
    return name


def _chosen(settings: Settings, config: DictConfig, compose: Callable[[list[str]], DictConfig]) -> dict[str, Any]:
    """Return the settings that were typed, and those that an experiment or another choice has changed."""
    typed = {key_of(override) for override in task_overrides(HydraConfig.get())}
    flat, tree = settings.flat(), plain(settings)
    defaults = compose(["data=table"] if settings.data.name == "table" else [])
    keys = {*trees.differences(settings_tree(defaults), settings_tree(config)), *typed}
    keys |= {f"{group}.name" for group in typed & {"data", "optimizer"}}
    keys |= {*_SET_BY_EXPERIMENTS} if "experiment" in typed else set()
    whole = {key.partition(".")[0] for key in keys} & {"scheduler", "callbacks", "logger", *settings.components()}
    return {key: flat[key] for key in flat if key in keys} | {group: tree[group] for group in whole}
