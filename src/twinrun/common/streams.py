"""Keep running when the reader of standard output or error has gone, as in `twinrun train | head -1`."""

import io
import os
import sys
from typing import Any


class _BrokenPipeTolerant(io.FileIO):
    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
                os.dup2(nowhere.fileno(), self.fileno())  # or the interpreter's last flush would fail again
            if not isinstance(error, BrokenPipeError):
                raise
            return super().write(data)


def ignore_broken_pipes() -> None:
    """From now on, drop what nobody reads. Every process that prints during a run calls this."""
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        if isinstance(stream, io.TextIOWrapper) and stream is getattr(sys, f"__{name}__"):
            stream.flush()
            outlet = io.BufferedWriter(_BrokenPipeTolerant(stream.fileno(), "w", closefd=False))
            by_line = stream.line_buffering or stream.write_through
            # Column names must not crash an ASCII terminal.
            setattr(sys, name, io.TextIOWrapper(outlet, stream.encoding, "backslashreplace", line_buffering=by_line))
