"""A temporary folder in the output folder. If its process is killed, the next command removes it."""

import fcntl
import os
import shutil
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from twinrun.common.signals import deferred_signals
from twinrun.recording.sandbox.settings import SCRATCH

_OWNER = "owner"  # a file that the folder's process keeps locked. It holds the machine's name


@contextmanager
def temporary_folder(out: Path, name: str) -> Iterator[Path]:
    """It lies in the output folder, which is on a real disk where the system's temporary folder may not be."""
    remove_abandoned(out.parent, Path("outputs"))
    _remove(folder := out / SCRATCH / name)
    try:
        folder.mkdir(parents=True)
        with (folder / _OWNER).open("w") as owner:
            with suppress(OSError):  # without locks the file stays empty, and so no other command removes the folder
                fcntl.flock(owner, fcntl.LOCK_EX)
                print(socket.gethostname(), end="", file=owner, flush=True)
            yield folder
    finally:
        with deferred_signals():
            _remove(folder)


def remove_abandoned(*parents: Path) -> None:
    """Look in the output folders within these. A lock may not show on other machines, so their folders stay."""
    for parent in parents:
        for file in parent.glob(f"*/{SCRATCH}/*/{_OWNER}"):
            is_linked = file.parent.is_symlink() or file.parent.parent.is_symlink()
            with suppress(OSError, ValueError), file.open("r+") as owner:
                fcntl.flock(owner, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if owner.read() == socket.gethostname() and not is_linked:
                    _remove(file.parent)


def _remove(folder: Path) -> None:
    """The owner's file goes last, so that a removal that is cut short is taken up again."""
    for inner, folders, _ in os.walk(folder):
        for path in (Path(inner, name) for name in folders):
            if not path.is_symlink() and not os.access(path, os.R_OK | os.W_OK | os.X_OK):
                with suppress(OSError):
                    path.chmod(0o700)  # a script may have made it read-only
    for path in folder.glob("*/"):
        shutil.rmtree(path, ignore_errors=True)
    shutil.rmtree(folder, ignore_errors=True)
    with suppress(OSError):
        folder.parent.rmdir()
