"""Tell a full disk from a fault of the script's, whose output goes to our log files."""

import errno
import tempfile
from pathlib import Path

_DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def is_disk_full(error: BaseException | None) -> bool:
    return isinstance(error, OSError) and error.errno in _DISK_FULL


def full_disk_error(folder: Path) -> OSError | None:
    """Try a write: on a full disk, a process cannot even leave word of why it ended."""
    try:
        with tempfile.TemporaryFile(dir=folder) as file:
            file.write(bytes(2**13))
    except OSError as error:
        return error if is_disk_full(error) else None
    return None


def cannot_write(folder: Path, error: OSError) -> str:
    """Return the words that follow the command."""
    if is_disk_full(error):
        cause, fix = f"the disk is full ({error.strerror})", f"Free some space for {folder}"
    else:
        cause, fix = f"its trace cannot be written ({error.strerror})", f"Leave {folder} in place while it runs"
    return f"could not be recorded: {cause}. {fix}, or choose another folder with --out."
