"""What holds one run, and where the files that it wrote are kept."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Protocol

from twinrun.errors import listing
from twinrun.isolation.caches import is_bytecode
from twinrun.recording.command import Command
from twinrun.recording.trace import FILES

_OUTSIDE = "_outside"  # stands for "/" among the kept files


class Enclosure(Protocol):
    command: Command  # the one that runs within it

    def written(self) -> dict[Path, Path]:
        """Return each file that the run has written: by the user's path, where it really is."""

    def troubles(self, has_failed: bool) -> list[str]:
        """Return what the run was refused, each as the words that follow its name."""


def keep(written: dict[Path, Path], trace: Path) -> None:
    """Move a run's files into its trace's folder, with their paths from the working folder."""
    here = Path.cwd()
    for path, real in written.items():
        if not is_bytecode(path):
            name = path.relative_to(here) if path.is_relative_to(here) else Path(_OUTSIDE, *path.parts[1:])
            move(real, trace / FILES / name)


def kept_files(trace: Path) -> dict[Path, Path]:
    """Return the files that `keep` has moved, by the user's path, and in the order in which they were last written."""
    top = trace.absolute() / FILES
    found = {}
    for real in sorted(files_below(top), key=lambda real: (real.lstat().st_mtime_ns, real)):
        first, *rest = real.relative_to(top).parts
        found[Path("/", *rest) if first == _OUTSIDE else Path.cwd().joinpath(first, *rest)] = real
    return found


def describe_kept(name: str, trace: Path) -> list[str]:
    """Return the note that says where a run's files are, if it wrote any."""
    if not (files := kept_files(trace)):
        return []
    names = listing(dict.fromkeys(path.name for path in files), 3)
    return [f"What {name} wrote ({names}) is kept in {trace / FILES}, and not where it was written."]


def files_below(top: Path) -> Iterator[Path]:
    """Yield files and links, but no pipe or socket."""
    for folder, folders, names in os.walk(top):
        for path in (Path(folder, name) for name in (*folders, *names)):
            if path.is_symlink() or path.is_file():
                yield path


def is_unchanged(copy: Path, original: Path) -> bool:
    """A copy keeps its original's time until it is written."""
    if not os.path.lexists(original):
        return False
    stamps = [(status.st_size, status.st_mtime_ns, status.st_mode) for status in (copy.lstat(), original.lstat())]
    return stamps[0] == stamps[1]


def move(real: Path, destination: Path) -> None:
    """Between two disks that is a copy, which must not leave half a file in the place of a whole one."""
    destination.parent.mkdir(parents=True, exist_ok=True)
    draft = destination.with_name(f".twinrun-{os.getpid()}-{real.lstat().st_ino}")
    shutil.move(real, draft)
    draft.replace(destination)
