"""What a diff is given: a command, a run folder, or a saved trace."""

import os
import secrets
import shutil
import threading
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol

from twinrun.errors import TwinrunError, listing
from twinrun.isolation.enclosure import describe_kept, kept_files
from twinrun.isolation.runs import Isolation
from twinrun.recording import storage
from twinrun.recording.command import Command, sharing_cores
from twinrun.recording.launch import Starter, cold_start
from twinrun.recording.options import Options
from twinrun.recording.processes import processes_in
from twinrun.recording.trace import LOGS, Trace
from twinrun.recording.warm import prepare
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

    def trace(
        self, folder: Path, options: Options, same_hashes: bool = False, cancel: threading.Event | None = None
    ) -> Trace:
        """Record it into a new folder. With `same_hashes`, Python hashes strings as in its first run."""

    def prepare_reruns(self) -> None:
        """Begin to load its libraries, and return at once."""

    def profile(self, folder: Path, options: Options) -> None:
        """Run it under the profiler, into a new folder."""

    def notes(self, trace: Trace) -> list[str]:
        """What the user should know about a trace of it."""


@dataclass
class CommandSource:
    """A script, a notebook, or any other command."""

    command: Command
    isolation: Isolation
    starter: Starter = field(default=cold_start, kw_only=True)  # for the reruns
    after: Path | None = field(default=None, kw_only=True)  # A's trace, if this is B
    _first_hash_seed: str = field(default="", init=False)

    @property
    def text(self) -> str:
        return self.command.text

    def trace(
        self, folder: Path, options: Options, same_hashes: bool = False, cancel: threading.Event | None = None
    ) -> Trace:
        if not self._first_hash_seed:
            self._first_hash_seed = _hash_seed()
            return self._first_trace(folder, options)
        if same_hashes:
            return self.isolation.record(self._hashing(self._first_hash_seed), folder, options)
        return self.isolation.record(self._rerun, folder, options, starter=self.starter, cancel=cancel)

    def prepare_reruns(self) -> None:
        prepare(self.starter, self._rerun)

    @property
    def _rerun(self) -> Command:
        return sharing_cores(self._hashing(_RERUN_HASH_SEED))

    def profile(self, folder: Path, options: Options) -> None:
        self.isolation.profile(self.command, folder, options)

    def notes(self, trace: Trace) -> list[str]:
        notes = [*self.command.notes, *describe_kept(self.text, trace.folder)]
        if self.command.files:
            names = listing((path.name for path in self.command.files), 3)
            notes.append(f"B does not run from your files alone, so it ran on top of what A wrote ({names}).")
        return notes

    def _first_trace(self, folder: Path, options: Options) -> Trace:
        """If B fails, and A has written files that you lack, try it with those: B may be there to resume A."""
        try:
            return self.isolation.record(self._hashing(self._first_hash_seed), folder, options, is_first=True)
        except TwinrunError as error:
            of_a = kept_files(self.after) if self.after else {}
            if not _may_lack(of_a, folder, error):
                raise
        shutil.rmtree(folder)
        self.command = replace(self.command, files=of_a)
        return self.isolation.record(self._hashing(self._first_hash_seed), folder, options, is_first=True)

    def _hashing(self, seed: str) -> Command:
        """Python's string hashes are as random as ever, but we draw their seed, so that it can be repeated."""
        environment = {"PYTHONHASHSEED": os.environ.get("PYTHONHASHSEED", seed)} | self.command.environment
        return replace(self.command, environment=environment)


def _may_lack(files: Iterable[Path], folder: Path, error: TwinrunError) -> bool:
    """A run that trained before it failed is not repeated, unless its error names one of the files."""
    absent = [path for path in files if not path.exists()]
    processes = processes_in(folder).values()
    has_trained = any(process.steps for process in processes)
    has_crashed = any(process.status == "crashed" for process in processes) or "exited with" in str(error)
    return has_crashed and any(not has_trained or path.name in str(error) for path in absent)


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

    def trace(
        self, folder: Path, options: Options, same_hashes: bool = False, cancel: threading.Event | None = None
    ) -> Trace:
        return self.saved.cut(options.max_steps)

    def prepare_reruns(self) -> None:
        """It has none."""

    def profile(self, folder: Path, options: Options) -> None:
        """It cannot be run, and so leaves no profile."""

    def notes(self, trace: Trace) -> list[str]:
        absent = [name for name in LOGS if not (trace.folder / name).exists()]
        return [f"The trace {self.text} lacks {name}, so what was printed there is not compared." for name in absent]


@dataclass(frozen=True)
class Replay:
    command: Command
    run: RunFolder


Side = Command | Replay | TraceSource


def parse_side(text: str, trust: bool = False, python: str | None = None) -> Side:
    """Check what the user gave, before anything is run or written."""
    if not os.path.isdir(text):  # noqa: PTH112  (Path raises on long text)
        return Command.parse(text, python)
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
    return Replay(Command(text, ["-m", "twinrun.training.replay", text]), run)


def source_of(side: Side, isolation: Isolation, starter: Starter = cold_start, after: Path | None = None) -> Source:
    """`after` is the folder of the other side's trace, if that side runs first."""
    if isinstance(side, Command):
        return CommandSource(side, isolation, starter=starter, after=after)
    if isinstance(side, Replay):
        return RunSource(side.command, isolation, side.run)
    return side
