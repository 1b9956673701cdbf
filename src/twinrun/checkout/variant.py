"""A command on one state of the files. It can be a side of a diff."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

from twinrun.checkout.git import Overlay, Revision, parse_revisions, read, top_level
from twinrun.checkout.relocation import relocated
from twinrun.checkout.scratch import Scratch
from twinrun.errors import TwinrunError
from twinrun.recording.command import Command
from twinrun.recording.launch import Starter, cold_start, record
from twinrun.recording.options import Options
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

    def lay_out(self, scratch: Scratch) -> Command:
        """Put the copy into this state, and return the command that runs there."""
        scratch.reset(self.overlay)
        return relocated(self.command, scratch)


def of_commands(a: str, b: str) -> tuple[Variant, Variant]:
    if folders := [text for text in (a, b) if os.path.isdir(text)]:  # noqa: PTH112  (Path raises on long text)
        raise TwinrunError(f"{folders[0]} is a folder, with no changes to undo. For runs, use `twinrun compare A B`.")
    return Variant(Command.parse(a), {}), Variant(Command.parse(b), {})


def at_revisions(text: str, span: str) -> tuple[Variant, Variant]:
    command = Command.parse(text)
    revisions = parse_revisions(span)
    if revisions[0].name == revisions[1].name:
        raise TwinrunError(f"--rev {span} names one revision twice. Give two, or one to compare with the working tree.")
    old, new = (
        Variant(replace(command, text=f"{command.text} at {revision.name}"), revision.overlay(), revision)
        for revision in revisions
    )
    return old, new


@dataclass(frozen=True)
class VariantSource:
    variant: Variant
    scratch: Scratch
    starter: Starter = cold_start

    @property
    def text(self) -> str:
        return self.variant.command.text

    @property
    def command(self) -> Command:
        """Asking for it lays out the copy, so that whoever runs it never runs in the checkout."""
        return self.variant.lay_out(self.scratch)

    def trace(self, folder: Path, options: Options, same_hashes: bool = False) -> Trace:
        """All runs hash strings alike, so that the order of a set is never taken for the effect of a change."""
        command = self.command
        environment = {"PYTHONHASHSEED": os.environ.get("PYTHONHASHSEED", "0")} | command.environment
        return record(replace(command, environment=environment), folder, options, starter=self.starter)

    def notes(self, trace: Trace) -> list[str]:
        return self.variant.revision.notes() if self.variant.revision else []
