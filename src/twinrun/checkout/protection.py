"""Run a command in the user's own folder, but send what it writes to a copy that is thrown away."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from twinrun.checkout.leftovers import temporary_folder
from twinrun.recording.command import Command
from twinrun.recording.sandbox.mirror import link_entries
from twinrun.recording.sandbox.settings import VARIABLE, Settings


@contextmanager
def writes_discarded(command: Command, out: Path) -> Iterator[Command]:
    """Diff's reruns stop early, or compute with the other run's values. What they save must not replace real results.

    `out` is the output folder, which is written as usual.
    """
    if VARIABLE in command.environment:  # it runs in a scratch copy already
        yield command
        return
    with temporary_folder(out.resolve(), "rerun") as folder:
        link_entries(top := folder / "files", "/", top)
        settings = Settings(str(top), roots=[], linked=[str(Path.cwd())], out=str(out.resolve()), log="", watched=None)
        settings.save(file := folder / "sandbox.json")
        yield replace(command, environment=command.environment | {VARIABLE: str(file)})
