"""A run's temporary folder, within the output folder. If its process is killed, the next command removes it."""

import fcntl
import hashlib
import os
import shutil
import socket
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from twinrun.common.signals import deferred_signals
from twinrun.sandbox.policy import SHARED_MEMORY

SCRATCH = "twinrun-scratch"
_OWNER = "owner"  # a file that the folder's process keeps locked. It holds the machine's name


@contextmanager
def scratch_folder(out: Path) -> Iterator[Path]:
    """It lies in the output folder, which is on a real disk where the system's temporary folder may not be."""
    folder = Path(tempfile.mkdtemp(prefix=f"{SCRATCH}-", dir=out.resolve()))
    try:
        with (folder / _OWNER).open("w") as owner:
            with suppress(OSError):  # without locks the file stays empty, and so no other command removes the folder
                fcntl.flock(owner, fcntl.LOCK_EX)
                print(socket.gethostname(), end="", file=owner, flush=True)
            yield folder
    finally:
        with deferred_signals():
            _remove(folder)


def memory_folder(scratch: Path) -> Path:
    """Return the place in shared memory that is removed together with a scratch folder."""
    base = SHARED_MEMORY if os.access(SHARED_MEMORY, os.W_OK) else tempfile.gettempdir()
    digest = hashlib.sha256(bytes(scratch.resolve())).hexdigest()
    return Path(base).resolve() / f"{SCRATCH}-{digest[:16]}"


def remove_abandoned(*parents: Path) -> None:
    """Look in the output folders within these. A lock may not show on other machines, so their folders stay."""
    for parent in parents:
        for file in parent.glob(f"*/{SCRATCH}-*/{_OWNER}"):
            with suppress(OSError, ValueError), file.open("r+") as owner:
                fcntl.flock(owner, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if owner.read() == socket.gethostname() and not file.parent.is_symlink():
                    _remove(file.parent)


def unlock(folder: Path) -> None:
    """Let us into every folder below this one. A script may have made some read-only."""
    for inner, folders, _ in os.walk(folder):
        for path in (Path(inner, name) for name in folders):
            if not path.is_symlink() and not os.access(path, os.R_OK | os.W_OK | os.X_OK):
                with suppress(OSError):
                    path.chmod(0o700)


def _remove(scratch: Path) -> None:
    """The owner's file goes last, so that a removal that is cut short is taken up again."""
    for folder in (memory_folder(scratch), *scratch.glob("*/"), scratch):
        unlock(folder)
        shutil.rmtree(folder, ignore_errors=True)
