"""Decide what a `twinrun train` command is: one run, a new sweep, or a sweep to continue."""

from collections.abc import Sequence
from pathlib import Path

from hydra.types import RunMode

from twinrun.errors import TwinrunError
from twinrun.training.config.app import App
from twinrun.training.config.compose import Composer, read_values
from twinrun.training.config.messages import explained_errors
from twinrun.training.config.overrides import key_of, quote_values
from twinrun.training.config.request import is_trusted
from twinrun.training.config.single import RunPlan, plan_run
from twinrun.training.config.sweep_plan import SweepPlan, plan_sweep
from twinrun.training.config.sweep_resume import holds_sweep, plan_stored_sweep, sets_launcher


def plan_command(app: App, typed: Sequence[str], multirun: bool) -> RunPlan | SweepPlan:
    keys = set(map(key_of, typed))
    overrides = [quote_values(override, sweep=multirun) for override in typed]
    if "resume" in keys:
        resume = Path(next(text for text in typed if key_of(text) == "resume").partition("=")[2].strip("'\""))
        if holds_sweep(resume.expanduser()):
            launcher_overrides = list(filter(sets_launcher, overrides))
            if keys - {"resume", "trust", *map(key_of, launcher_overrides)}:
                raise TwinrunError(
                    f"A sweep continues as it began, but for its launcher. Give only resume={resume}, "
                    "or resume one of its jobs."
                )
            trust = is_trusted(read_values([text for text in typed if key_of(text) == "trust"]).get("trust", False))
            return plan_stored_sweep(resume.expanduser(), trust, launcher_overrides)
        if "data.path" in keys and "data" not in keys:  # the table of a stored run has moved
            return plan_command(app, ["data=table", *typed], multirun)
    composer = Composer(app)
    if multirun:
        return plan_sweep(composer, overrides)
    config = composer.compose(overrides, RunMode.MULTIRUN)
    if config.hydra.mode == RunMode.MULTIRUN:
        return plan_command(app, typed, multirun=True)
    return plan_run(composer, overrides, config)


def show(app: App, flags: Sequence[str], typed: Sequence[str]) -> None:
    """Answer Hydra's own --cfg and --info."""
    with explained_errors(typed):
        app.run([*(quote_values(override, sweep=False) for override in typed), *flags], lambda config: None)
