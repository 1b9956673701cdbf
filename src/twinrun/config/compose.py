"""Compose conf/ with overrides into Settings, and turn Hydra's errors into advice."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import hydra
from hydra import errors
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from twinrun.config.overrides import key_of, label, protect
from twinrun.errors import TwinrunError, suggest
from twinrun.settings import Settings
from twinrun.training.runs import Audience, Run, resume_run, start_run

_PACKAGE = Path(__file__).resolve().parent.parent
# A wheel carries conf/ inside the package. In a checkout, the one at the top is what people edit.
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent.parent / "conf"
GROUPS = ("data", "model", "optimizer", "trainer", "experiment", "launcher")

OmegaConf.register_new_resolver("label", label, replace=True)


@dataclass(frozen=True)
class Request:
    """What one `twinrun train` command asks for."""

    settings: Settings
    folder: Path
    folder_chosen: bool
    resume: Path | None
    changes: dict[str, Any]  # the settings that were typed, which is what `resume` applies to a stored run

    def run(self, audience: Audience) -> Run:
        if self.resume:
            return resume_run(self.resume, self.changes, audience, self.folder if self.folder_chosen else None)
        return start_run(self.settings, self.folder, audience, numbered=not self.folder_chosen)


def compose(overrides: Sequence[str]) -> DictConfig:
    """Compose overrides that `protect` has been through."""
    with advice(overrides), own_hydra(), hydra.initialize_config_dir(str(CONF), version_base="1.3"):
        return hydra.compose("config", list(overrides), return_hydra_config=True)


def read_request(overrides: Sequence[str]) -> Request:
    overrides = [protect(override, sweep=False) for override in overrides]
    typed = {key_of(override) for override in overrides}
    if {"resume", "data.path"} <= typed and "data" not in typed:  # the table of a stored run has moved
        overrides = ["data=table", *overrides]
    config = compose(overrides)
    with advice(overrides):
        return request_from(config, Path(config.hydra.run.dir).expanduser(), typed)


def request_from(config: DictConfig, folder: Path, typed: set[str]) -> Request:
    settings = settings_from(config)
    changes = {key: value for key, value in settings.flat().items() if key in typed}
    changes |= {f"{group}.name": settings.flat()[f"{group}.name"] for group in typed & {"data", "optimizer"}}
    if "experiment" in typed:
        changes |= {key: settings.flat()[key] for key in ("data.loader", "data.shuffle", "data.passes_per_epoch")}
    resume = Path(config.resume).expanduser() if config.resume else None
    return Request(settings, folder, "hydra.run.dir" in typed, resume, changes)


def settings_from(config: DictConfig) -> Settings:
    task = OmegaConf.masked_copy(config, [str(key) for key in config if key not in ("hydra", "resume")])
    tree = OmegaConf.to_container(task, resolve=True)
    assert isinstance(tree, dict)
    settings = Settings.parse(tree)
    if settings.data.path is None:
        return settings
    # Absolute, so that the run can be resumed from any folder.
    return replace(settings, data=replace(settings.data, path=str(Path(settings.data.path).expanduser().absolute())))


def read_values(overrides: Sequence[str]) -> dict[str, Any]:
    """Parse overrides into keys and values, with no defaults around them."""
    parsed = parse([protect(override, sweep=False) for override in overrides])
    if swept := [override.input_line for override in parsed if override.is_sweep_override()]:
        raise TwinrunError(f"{swept[0]} has several values. Give one.")
    return {override.key_or_group: override.value() for override in parsed}


def parse(overrides: Sequence[str]) -> list[Override]:
    with advice(overrides):
        return OverridesParser.create().parse_overrides(list(overrides))


@contextmanager
def own_hydra() -> Iterator[None]:
    """Set aside the Hydra of an application that calls twinrun."""
    state = GlobalHydra.instance()
    outer, state.hydra = state.hydra, None
    try:
        yield
    finally:
        GlobalHydra.instance().hydra = outer


@contextmanager
def advice(overrides: Sequence[str]) -> Iterator[None]:
    try:
        yield
    except (errors.HydraException, OmegaConfBaseException) as error:
        raise TwinrunError(_explain(error, overrides)) from None


def _explain(error: Exception, overrides: Sequence[str]) -> str:
    text = str(error).strip()
    if isinstance(error, errors.OverrideParseException):
        return f"Cannot read {error.override!r}. Write KEY=VALUE, with lists as [a,b] and odd characters in quotes."
    if found := re.search(r"Could not override '([^']+)'", text):
        key, known = found[1], Settings().flat()
        if key == "optimizer.momentum":
            return "Only SGD has optimizer.momentum. Add optimizer=sgd."
        if key in known and key.startswith("data."):
            return f"{key} belongs to your own table. Add data=table."
        return f"There is no setting {key}. {suggest(key, [*known, *GROUPS, 'resume'])}"
    if found := re.search(r"Could not find '([^']+)/([^'/]+)'", text):
        group, name = found.groups()
        if group == "hydra/launcher":
            extra = "joblib" if "joblib" in name else "slurm"
            return f"The launcher {name} is not installed. In twinrun's folder, run: pip install '.[{extra}]'"
        return f"There is no {group}={name}. {suggest(name, sorted(p.stem for p in (CONF / group).glob('*.yaml')))}"
    if found := re.search(r"Ambiguous value for argument '(.+)'", text):
        return f"{found[1]} has several values. Add -m to sweep over them, or write a list as [a,b]."
    return f"{text.splitlines()[0].rstrip('.')}. Check these settings: {' '.join(overrides)}"
