"""The `@hydra.main` application, which runs as well inside a notebook, a test or another Hydra application."""

import argparse
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import hydra
from hydra.core.config_loader import ConfigLoader
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.utils import env_override
from omegaconf import DictConfig, OmegaConf

from twinrun.errors import TwinrunError
from twinrun.training.config.overrides import label

_PACKAGE = Path(__file__).resolve().parents[2]
# A wheel carries conf/ inside the package. In a checkout, the one at the top is what people edit.
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent.parent / "conf"

OmegaConf.register_new_resolver("label", label, replace=True)


@dataclass(frozen=True)
class App:
    """The application, with the configs of conf/ and those that `--config-dir` and `--config-name` add."""

    config_dir: Path | None = None
    config_name: str | None = "config"

    def __post_init__(self) -> None:
        if self.config_dir and not self.config_dir.is_dir():
            raise TwinrunError(f"--config-dir {self.config_dir} is no folder. Give the one that holds your configs.")

    def run(self, arguments: Sequence[str], task: Callable[[DictConfig], float | None]) -> None:
        """Hand a command line to Hydra, which calls `task` for each job, wherever its launcher runs them."""

        @hydra.main(version_base="1.3", config_path=str(CONF), config_name=self.config_name)
        def main(config: DictConfig) -> float | None:
            return task(config)

        flags = [f"--config-dir={self.config_dir}"] if self.config_dir else []
        # HYDRA_FULL_ERROR makes Hydra raise errors, where it would print them and exit.
        with own_hydra(), _command_line([*flags, *arguments]), env_override({"HYDRA_FULL_ERROR": "1"}):
            main()

    def config_loader(self) -> ConfigLoader:
        return _config_loader(self.config_dir and self.config_dir.absolute())


@cache
def _config_loader(config_dir: Path | None) -> ConfigLoader:
    """Run a job that does nothing, for its loader. Hydra's compose API knows neither `--config-dir` nor sweeps."""
    loaders = []
    idle = ["hydra.run.dir=.", "hydra.output_subdir=null", "hydra/hydra_logging=none", "hydra/job_logging=none"]
    App(config_dir, None).run(idle, lambda config: loaders.append(GlobalHydra.instance().config_loader()))
    return loaders[0]


@contextmanager
def own_hydra() -> Iterator[None]:
    """Set aside the Hydra of an application that calls twinrun."""
    outer, outer_config = GlobalHydra.instance().hydra, HydraConfig.instance().cfg
    GlobalHydra.instance().clear()
    try:
        yield
    finally:
        GlobalHydra.instance().hydra, HydraConfig.instance().cfg = outer, outer_config


@contextmanager
def _command_line(arguments: list[str]) -> Iterator[None]:
    argv, check_help = sys.argv, getattr(argparse.ArgumentParser, "_check_help", None)
    sys.argv = [*argv[:1], *arguments] if argv else ["twinrun", *arguments]
    if check_help:  # Hydra 1.3 fails this check of Python 3.14: https://github.com/facebookresearch/hydra/issues/3121
        argparse.ArgumentParser._check_help = lambda *_: None  # type: ignore[attr-defined]
    try:
        yield
    finally:
        sys.argv = argv
        if check_help:
            argparse.ArgumentParser._check_help = check_help  # type: ignore[attr-defined]
