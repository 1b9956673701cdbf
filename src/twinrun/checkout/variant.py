"""A command on one state of the files. It can be a side of a diff."""

import os
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from twinrun.checkout.git import Overlay, Revision, parse_revisions, read
from twinrun.errors import TwinrunError
from twinrun.isolation.enclosure import describe_kept
from twinrun.isolation.runs import Isolation
from twinrun.recording.command import Command, Watched, sharing_cores
from twinrun.recording.launch import Starter, cold_start
from twinrun.recording.options import USAGE, Options
from twinrun.recording.trace import Trace
from twinrun.recording.warm import prepare


@dataclass(frozen=True)
class Variant:
    command: Command
    overlay: Overlay
    revision: Revision | None = None

    @property
    def runnable(self) -> Command:
        """The command, with the files that it is to find."""
        return replace(self.command, files=dict.fromkeys(self._emptied_folders()) | self.overlay)

    def read(self, path: Path) -> bytes | None:
        return self.overlay[path] if path in self.overlay else read(path)

    def _emptied_folders(self) -> Iterator[Path]:
        """git keeps no empty folder, and Python would import one as a package."""
        gone = {path for path, content in self.overlay.items() if content is None}
        filled = {folder for path in self.overlay.keys() - gone for folder in path.parents} | {Path.cwd()}
        for folder in sorted({folder for path in gone for folder in path.parents} - filled, reverse=True):
            is_readable = folder.is_dir() and os.access(folder, os.R_OK)
            if is_readable and all(entry in gone or entry.name == "__pycache__" for entry in folder.iterdir()):
                gone.add(folder)
                yield folder


def of_commands(a: str, b: str, python: str | None = None) -> tuple[Variant, Variant]:
    if folders := [text for text in (a, b) if os.path.isdir(text)]:  # noqa: PTH112  (Path raises on long text)
        raise TwinrunError(f"{folders[0]} is a folder, with no changes to undo. For runs, use `twinrun compare A B`.")
    return Variant(Command.parse(a, python), {}), Variant(Command.parse(b, python), {})


def at_revisions(text: str, span: str, python: str | None) -> tuple[Variant, Variant]:
    command = Command.parse(text, python)
    revisions = parse_revisions(span)
    if revisions[0].name == revisions[1].name:
        raise TwinrunError(f"--rev {span} names one revision twice. Give two, or one to compare with the working tree.")
    old, new = (
        Variant(replace(command, text=f"{command.text} at {revision.name}"), revision.differences.overlay, revision)
        for revision in revisions
    )
    return old, new


@dataclass
class VariantSource:
    """A variant as a side of a diff."""

    variant: Variant
    isolation: Isolation
    starter: Starter = cold_start
    watched: Watched | None = None  # for the side's first run, which logs what it uses. `on_log` then gets the log
    on_log: Callable[[Path], None] = lambda log: None

    @property
    def text(self) -> str:
        return self.variant.command.text

    @property
    def command(self) -> Command:
        return self.variant.runnable

    def trace(
        self, folder: Path, options: Options, same_hashes: bool = False, cancel: threading.Event | None = None
    ) -> Trace:
        watched = self.watched
        self.watched = None
        is_first = watched is not None
        command = replace(self._command_to_run, watched=watched)
        trace = self.isolation.record(command, folder, options, is_first=is_first, starter=self.starter, cancel=cancel)
        if is_first:
            log = folder / USAGE
            log.touch()
            self.on_log(log)
            log.unlink()
        return trace

    def prepare_reruns(self) -> None:
        prepare(self.starter, self._command_to_run)

    @property
    def _command_to_run(self) -> Command:
        """All runs hash strings alike, so that the order of a set is never taken for the effect of a change."""
        environment = {"PYTHONHASHSEED": os.environ.get("PYTHONHASHSEED", "0")} | self.variant.command.environment
        return sharing_cores(replace(self.command, environment=environment))

    def profile(self, folder: Path, options: Options) -> None:
        self.isolation.profile(self.command, folder, options)

    def notes(self, trace: Trace) -> list[str]:
        of_revision = self.variant.revision.notes() if self.variant.revision else []
        return [*self.variant.command.notes, *of_revision, *describe_kept(self.text, trace.folder)]
