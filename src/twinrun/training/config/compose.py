"""Compose a command's configs as Hydra will, and read Settings from them, so that mistakes show before any job."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf, read_write

from twinrun.errors import TwinrunError
from twinrun.settings import Settings
from twinrun.training.config.app import App, own_hydra
from twinrun.training.config.messages import explained_errors
from twinrun.training.config.overrides import quote_values
from twinrun.training.workdir import working_folder

# Top-level keys that steer the command, and are not among the run's Settings.
COMMAND_KEYS = ("resume", "trust", "optimized_metric")


class Composer:
    """Compose and parse as Hydra will. Its methods take overrides that `quote_values` has been applied to."""

    def __init__(self, app: App) -> None:
        self.app, self.loader = app, app.config_loader()

    def compose(self, overrides: Sequence[str], mode: RunMode = RunMode.RUN) -> DictConfig:
        """In MULTIRUN mode, this is the sweep's own config, in which the swept keys have their defaults."""
        with explained_errors(overrides):
            return self.loader.load_configuration(self.app.config_name, list(overrides), mode)

    def parse(self, overrides: Sequence[str]) -> list[Override]:
        with explained_errors(overrides):
            return OverridesParser.create(self.loader).parse_overrides(list(overrides))


@contextmanager
def as_job(config: DictConfig, number: int | None = None) -> Iterator[Path]:
    """Resolve a config as in a single run, or in the sweep's job `number`. Yield the folder that Hydra would choose."""
    with own_hydra(), explained_errors(task_overrides(config.hydra)):
        config.hydra.job.num, config.hydra.job.id = number or 0, str(number or 0)
        HydraConfig.instance().set_config(config)
        parts = [config.hydra.run.dir] if number is None else [config.hydra.sweep.dir, config.hydra.sweep.subdir]
        folder = Path(*map(str, parts)).expanduser()
        with read_write(config.hydra):
            config.hydra.runtime.output_dir = str(folder.absolute())
        HydraConfig.instance().set_config(config)
        yield folder


def task_overrides(hydra: Any) -> list[str]:
    """Return a job's overrides as they were typed, with any interpolation left in them."""
    overrides: Any = OmegaConf.to_container(hydra.overrides.task)
    return list(overrides)


def sweep_folder(config: DictConfig) -> Path:
    with own_hydra():
        HydraConfig.instance().set_config(config)
        return Path(str(config.hydra.sweep.dir)).expanduser()


def settings_tree(config: DictConfig) -> dict[str, Any]:
    task = OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])
    tree = OmegaConf.to_container(task, resolve=True, throw_on_missing=True)
    assert isinstance(tree, dict)
    return {str(key): value for key, value in tree.items() if key not in COMMAND_KEYS}


def settings_from(config: DictConfig) -> Settings:
    settings = Settings.parse(settings_tree(config))
    if settings.data.path is None:
        return settings
    # Absolute, so that the run can be resumed from any folder.
    return settings.changed({"data.path": str(working_folder() / Path(settings.data.path).expanduser())})


def read_values(overrides: Sequence[str]) -> dict[str, Any]:
    """Parse overrides into keys and values, with no defaults around them."""
    with explained_errors(overrides):
        parsed = OverridesParser.create().parse_overrides([quote_values(text, sweep=False) for text in overrides])
    if swept := [override.input_line for override in parsed if override.is_sweep_override()]:
        raise TwinrunError(f"{swept[0]} has several values. Give one.")
    return {override.key_or_group: override.value() for override in parsed}
