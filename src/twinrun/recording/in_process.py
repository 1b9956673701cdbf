"""Record a block of code in this process."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any, TextIO

from twinrun.common.files import claim
from twinrun.common.redaction import redact_log
from twinrun.errors import TwinrunError
from twinrun.recording.launch import conclude
from twinrun.recording.options import Assignment, Options
from twinrun.recording.recorder.session import Session
from twinrun.recording.trace import LOGS


@contextmanager
def recording(folder: Path) -> Iterator[None]:
    if Session.current:
        raise TwinrunError("This process is being recorded already. Remove the inner twinrun.record().")
    with (
        claim(folder),
        (folder / "stdout.log").open("w", errors="backslashreplace") as out,
        (folder / "stderr.log").open("w", errors="backslashreplace") as err,
    ):
        assignment = Assignment(str(folder.absolute()), str(Path.cwd()), Options())
        session = Session(assignment)
        with redirect_stdout(_Tee(sys.stdout, out)), redirect_stderr(_Tee(sys.stderr, err)):
            try:
                session.start(late=True)
                for name, value in assignment.variables(os.environ.get("PYTHONPATH")).items():
                    session.patches.set_variable(name, value)  # for the processes that the block starts
                yield
            finally:
                session.end("finished")
                for log in LOGS:
                    redact_log(folder / log)
        conclude("The block under twinrun.record()", folder)


class _Tee:
    """A stream that also writes to a log. A logging handler may keep it after the log is closed."""

    def __init__(self, stream: TextIO, log: TextIO) -> None:
        self._stream, self._log = stream, log

    def write(self, text: str) -> int:
        if not self._log.closed:
            self._log.write(text)
            self._log.flush()
        return self._stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
