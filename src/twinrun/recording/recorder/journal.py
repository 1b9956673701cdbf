"""What all parts of the recorder write to: the trace, and the list of what they could not see."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import TracebackType

from twinrun.recording.disk_space import is_disk_full
from twinrun.recording.recorder.locations import Locations
from twinrun.recording.recorder.writer import Writer
from twinrun.recording.records import Unseen


class Journal:
    def __init__(self, folder: Path, home: Path) -> None:
        self.writer = Writer(folder)
        self.locations = Locations(self.writer, home)
        self.write, self.here = self.writer.write, self.locations.here
        self.step = 0  # the updates made so far
        self.at_work = 0  # above 0 while the recorder's own code runs, whose operations are none of the script's
        self._unseen: set[str] = set()

    @contextmanager
    def unwatched(self) -> Iterator[None]:
        """Keep some of the script's work off the tape. Unlike a Guard, this lets its errors through."""
        self.at_work += 1
        try:
            yield
        finally:
            self.at_work -= 1

    def unseen(self, what: str, why: str) -> None:
        if what not in self._unseen:
            self._unseen.add(what)
            self.write(Unseen(what, why, self.step + 1, self.here()))


class Guard:
    """Stands round the recorder's work, never the script's. A fault becomes a record, and the script goes on."""

    def __init__(self, journal: Journal, what: str) -> None:
        self._journal, self._what = journal, what

    def __enter__(self) -> None:
        self._journal.at_work += 1

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> bool:
        self._journal.at_work -= 1
        if not isinstance(error, Exception):
            return False
        if isinstance(error, OSError) and is_disk_full(error):
            self._journal.writer.failure = error
        self._journal.unseen(self._what, f"{type(error).__name__}: {error}".splitlines()[0][:200])
        return True
