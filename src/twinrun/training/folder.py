"""The files of a run folder."""

import platform
import shutil
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from typing import Annotated, Any

import yaml
from pydantic import BeforeValidator

from twinrun.common.files import atomic, plain, read_document, require_absent, to_json, write_text
from twinrun.errors import TwinrunError
from twinrun.settings import Settings, StoredSettings
from twinrun.tables import encoder
from twinrun.tables.sources import STORED_FRAME
from twinrun.training import result

SETTINGS_FORMAT = 2
ENVIRONMENT_FORMAT = 1
LOGS = ("events.out.tfevents.*", "hparams.yaml")  # what TensorBoard's logger writes
_PACKAGES = ("twinrun", "torch", "lightning", "torchmetrics", "numpy", "scikit-learn", "pandas", "hydra-core")


def _whole(settings: Any) -> Any:
    """A file that is cut short lacks its last key: `format` today, and trainer.devices in twinrun 0.1."""
    if "devices" not in settings["trainer"]:
        raise TwinrunError("The settings are cut short.")
    return settings


@dataclass(frozen=True)
class _SettingsFile:
    settings: Annotated[StoredSettings, BeforeValidator(_whole)]
    format: int = SETTINGS_FORMAT


@dataclass(frozen=True)
class Environment:
    """The content of environment.json: what, beside its settings, decides a run's exact result."""

    threads: int
    device: str
    platform: str = field(default_factory=platform.platform)
    versions: dict[str, str] = field(
        default_factory=lambda: {"python": platform.python_version()} | {p: metadata.version(p) for p in _PACKAGES}
    )
    format: int = ENVIRONMENT_FORMAT


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @staticmethod
    def open(path: Path) -> "RunFolder":
        folder = RunFolder(path)
        if folder.holds_run:
            return folder
        if runs := sorted(file.parent for file in path.glob("*/settings.yaml")):
            raise TwinrunError(f"{path} is not one run, but holds runs. Give one of them, such as {runs[0]}")
        problem = "holds no settings.yaml" if path.exists() else "does not exist"
        raise TwinrunError(f"{path} is not a run folder: it {problem}. Give the folder that a run printed.")

    @property
    def holds_run(self) -> bool:
        return (self.path / "settings.yaml").is_file()

    @property
    def has_encoder(self) -> bool:
        return (self.path / "encoder.json").exists()

    @property
    def best(self) -> Path:
        return self.path / "best.ckpt"

    @property
    def last(self) -> Path:
        return self.path / "last.ckpt"

    def read_settings(self) -> Settings:
        settings = read_document(self.path / "settings.yaml", _SettingsFile, SETTINGS_FORMAT).settings
        return self.with_own_frame(settings) if (self.path / STORED_FRAME).exists() else settings

    def keep_frame(self, settings: Settings) -> Settings:
        """If the table is a stored DataFrame, copy it here, and return settings that read the copy."""
        own = self.with_own_frame(settings)
        if own != settings:
            with atomic(self.path / STORED_FRAME) as draft:
                shutil.copyfile(str(settings.data.path), draft)
        return own

    def refuse_other_frame(self, settings: Settings, option: str) -> None:
        """Refuse a folder in which `keep_frame` would replace a file. `option` is how to choose another."""
        if self.with_own_frame(settings) != settings:
            require_absent(self.path, [STORED_FRAME], option)

    def with_own_frame(self, settings: Settings) -> Settings:
        if Path(settings.data.path or "").name != STORED_FRAME:
            return settings
        return settings.changed({"data.path": str((self.path / STORED_FRAME).absolute())})

    def clear_logs(self) -> None:
        for file in [file for pattern in LOGS for file in self.path.glob(pattern)]:
            file.unlink()

    def write_settings(self, settings: Settings) -> None:
        text = yaml.safe_dump(plain(_SettingsFile(settings)), sort_keys=False, allow_unicode=True)
        write_text(self.path / "settings.yaml", text)

    def read_result(self) -> result.Result:
        return read_document(self.path / "result.json", result.Result, result.FORMAT)

    def result_so_far(self) -> result.Result:
        """Return an empty Result for a run that has written none yet."""
        return self.read_result() if (self.path / "result.json").exists() else result.Result()

    def write_result(self, outcome: result.Result) -> None:
        write_text(self.path / "result.json", to_json(outcome))

    def read_encoder(self) -> encoder.Encoder:
        return read_document(self.path / "encoder.json", encoder.Encoder, encoder.FORMAT)

    def write_encoder(self, fitted: encoder.Encoder) -> None:
        write_text(self.path / "encoder.json", to_json(fitted))

    def read_environment(self) -> Environment | None:
        """Return None for a run that was stopped before it trained."""
        path = self.path / "environment.json"
        return read_document(path, Environment, ENVIRONMENT_FORMAT) if path.exists() else None

    def write_environment(self, environment: Environment) -> None:
        write_text(self.path / "environment.json", to_json(environment))
