"""A command on one state of the files. It can be a side of a diff."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from twinrun.checkout.git import Overlay, Revision, parse_revisions, read, repository_variables, top_level
from twinrun.checkout.scratch import Scratch, Watched
from twinrun.errors import TwinrunError
from twinrun.recording.command import Command
from twinrun.recording.launch import Starter, cold_start, record
from twinrun.recording.options import Options
from twinrun.recording.sandbox.settings import VARIABLE
from twinrun.recording.trace import Trace

SCRIPTS = (".py", ".ipynb", ".sh")


@dataclass(frozen=True)
class Variant:
    command: Command
    overlay: Overlay
    revision: Revision | None = None

    @property
    def roots(self) -> set[Path]:
        """The folders that must be copied for it: the working folder, and those of its scripts and edited files."""
        words = [word for word in self.command.arguments if word.endswith(SCRIPTS) and os.path.isfile(word)]  # noqa: PTH113
        files = [] if self.revision else list(map(str, self.overlay))
        folders = {Path.cwd(), *(Path(file).resolve().parent for file in words + files)}
        return {
            top_level(folder) or folder for folder in folders if folder.exists() and "site-packages" not in folder.parts
        }

    def read(self, path: Path) -> bytes | None:
        return self.overlay[path] if path in self.overlay else read(path)

    def lay_out(self, scratch: Scratch, watched: Watched | None = None) -> Command:
        """Put the copy into this state, and return the command that runs there."""
        scratch.reset(self.overlay, watched)
        unset = repository_variables()
        inherited = {name: value for name, value in os.environ.items() if name != "PATH" and name not in unset}
        variables = {name: moved for name, value in inherited.items() if (moved := _moved(value, scratch)) != value}
        variables |= {name: _moved(value, scratch) for name, value in self.command.environment.items()}
        # The copy lies within the user's repository, which git must not find by searching upwards.
        variables |= {"GIT_CEILING_DIRECTORIES": str(scratch.folder), VARIABLE: str(scratch.settings)}
        arguments = [_moved(word, scratch) for word in self.command.arguments]
        folder = scratch.place(Path.cwd())
        return replace(self.command, arguments=arguments, environment=variables, folder=folder, unset=unset)


def _moved(word: str, scratch: Scratch) -> str:
    """Point the absolute paths in a word such as --out=/home/me/project/last.pt at the copy."""

    def placed(path: str) -> str:
        real = Path(path).resolve() if len(path) < 4096 else Path(path)
        return path if (place := scratch.place(real)) == real or scratch.is_shared(Path(path)) else str(place)

    prefix, equals, value = ("", "", word) if word.startswith("/") else word.partition("=")
    if value.startswith("/") and ":/" not in value and placed(value) != value:  # one path, which may hold spaces
        return prefix + equals + placed(value)
    return re.sub(r"(?<![^=:,\s'\"])/[^=:,\s'\"]*", lambda path: placed(path[0]), word)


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
    scratch: Scratch
    starter: Starter = cold_start
    watched: Watched | None = None  # with this, the first run logs what it uses, and `on_log` gets the log
    on_log: Callable[[Path], None] = lambda log: None

    @property
    def text(self) -> str:
        return self.variant.command.text

    @property
    def command(self) -> Command:
        """Asking for it lays out the copy, so that whoever runs it never runs in the checkout."""
        return self.variant.lay_out(self.scratch)

    def trace(self, folder: Path, options: Options, same_hashes: bool = False) -> Trace:
        watched, self.watched = self.watched, None
        command = self.variant.lay_out(self.scratch, watched)
        # All runs hash strings alike, so that the order of a set is never taken for the effect of a change.
        environment = {"PYTHONHASHSEED": os.environ.get("PYTHONHASHSEED", "0")} | command.environment
        trace = record(replace(command, environment=environment), folder, options, starter=self.starter)
        if watched is not None:
            self.on_log(self.scratch.log)
        return trace

    def notes(self, trace: Trace) -> list[str]:
        return [*self.variant.command.notes, *(self.variant.revision.notes() if self.variant.revision else [])]
