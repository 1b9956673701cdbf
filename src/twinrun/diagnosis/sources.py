"""What a diff is given: a command, a run folder, or a saved trace."""

import os
import secrets
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol

from twinrun.checkout.protection import writes_discarded
from twinrun.errors import TwinrunError
from twinrun.recording import storage
from twinrun.recording.command import Command
from twinrun.recording.launch import Starter, cold_start, record
from twinrun.recording.options import Options
from twinrun.recording.trace import LOGS, Trace
from twinrun.training.consistency import open_run
from twinrun.training.folder import RunFolder


def _hash_seed() -> str:
    return str(1 + secrets.randbelow(2**32 - 1))


_RERUN_HASH_SEED = _hash_seed()  # one for all reruns, so that they can share a warm start


class Source(Protocol):
    """A side of a diff: anything that gives a trace."""

    @property
    def text(self) -> str:
        """How the user named it."""

    @property
    def command(self) -> Command | None:
        """None if it cannot be run again."""

    def trace(self, folder: Path, options: Options, same_hashes: bool = False) -> Trace:
        """Record it into a new folder. With `same_hashes`, Python hashes strings as in its first run."""

    def notes(self, trace: Trace) -> list[str]:
        """What the user should know about a trace of it."""


def parse_source(text: str, trust: bool = False, starter: Starter = cold_start, python: str | None = None) -> Source:
    if not os.path.isdir(text):  # noqa: PTH112  (Path raises on long text)
        return CommandSource(Command.parse(text, python), starter=starter)
    if storage.is_trace(Path(text)):
        return TraceSource(text, storage.load(Path(text)))
    run = RunFolder(Path(text))
    if not run.holds_run:
        raise TwinrunError(f"{text} is neither a run folder nor a trace. Give a folder that train or record made.")
    _, settings = open_run(run.path, trust, "add --trust")
    if not run.read_result().losses:
        raise TwinrunError(f"The run {text} has not finished an epoch. Continue it with: twinrun train resume={text}")
    if settings.trainer.devices > 1:
        raise TwinrunError(f"The run {text} is distributed, and cannot be replayed. Give its train command instead.")
    return RunSource(Command(text, ["-m", "twinrun.training.replay", text]), run)


@dataclass
class CommandSource:
    """A script, a notebook, or any other command."""

    command: Command
    starter: Starter = field(default=cold_start, kw_only=True)  # for the reruns
    _first_hash_seed: str = field(default="", init=False)

    @property
    def text(self) -> str:
        return self.command.text

    def trace(self, folder: Path, options: Options, same_hashes: bool = False) -> Trace:
        """Python's string hashes are as random as ever, but we draw their seed, so that it can be repeated."""
        is_first, self._first_hash_seed = not self._first_hash_seed, self._first_hash_seed or _hash_seed()
        seed = self._first_hash_seed if is_first or same_hashes else _RERUN_HASH_SEED
        environment = {"PYTHONHASHSEED": os.environ.get("PYTHONHASHSEED", seed)} | self.command.environment
        command = replace(self.command, environment=environment)
        if is_first:
            return record(command, folder, options)
        with writes_discarded(command, folder.parent) as protected:
            return record(protected, folder, options, starter=cold_start if same_hashes else self.starter)

    def notes(self, trace: Trace) -> list[str]:
        return [*self.command.notes]


@dataclass
class RunSource(CommandSource):
    """A run folder, which is trained again from its settings."""

    run: RunFolder

    def notes(self, trace: Trace) -> list[str]:
        return [line.strip() for line in (trace.folder / "stdout.log").read_text().splitlines()]


@dataclass
class TraceSource:
    text: str
    saved: Trace
    command: None = None

    def trace(self, folder: Path, options: Options, same_hashes: bool = False) -> Trace:
        return self.saved.cut(options.max_steps)

    def notes(self, trace: Trace) -> list[str]:
        absent = [name for name in LOGS if not (trace.folder / name).exists()]
        return [f"The trace {self.text} lacks {name}, so what was printed there is not compared." for name in absent]
