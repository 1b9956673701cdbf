"""`twinrun.record`."""

from contextlib import AbstractContextManager
from pathlib import Path

from twinrun.common.arguments import StrPath


def record(folder: StrPath) -> AbstractContextManager[None]:
    """Record the training in a `with` block into a new or empty folder. That is then a trace, which `diff` accepts."""
    from twinrun.recording.in_process import recording

    return recording(Path(folder))
