"""Tell a waiting user how far a first run is, and where B has parted from A. Ctrl-C ends B at its next update."""

import json
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from twinrun.common.progress import progress_bar
from twinrun.recording.options import STOP
from twinrun.recording.trace import Trace

_QUIET_SECONDS = 5  # a run that ends sooner gets no bar
_POLL_SECONDS = 0.5


class Progress:
    """It reads a run's records as they are written. `a` is A's trace, if the run is B's."""

    def __init__(self, folder: Path, most_steps: int | None, a: Trace | None) -> None:
        self.is_interrupted = False
        self._folder = folder
        self._a = a
        self._total = (len(a.steps) if a else most_steps) or None
        self._steps = 0
        self._offset = 0
        self._has_parted = a is None or a.ranks > 1  # each rank has its own records

    @contextmanager
    def shown(self) -> Iterator[None]:
        done = threading.Event()
        thread = threading.Thread(target=self._follow, args=(done,), daemon=True)
        thread.start()
        previous = signal.signal(signal.SIGINT, self._on_interrupt)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, previous)
            done.set()
            thread.join()
            (self._folder / STOP).unlink(missing_ok=True)

    def _on_interrupt(self, *_: object) -> None:
        if self.is_interrupted or not (self._a and self._a.steps and self._steps):
            raise KeyboardInterrupt
        self.is_interrupted = True
        (self._folder / STOP).touch()

    def _follow(self, done: threading.Event) -> None:
        with progress_bar(self._total, "update", delay=_QUIET_SECONDS) as bar:
            bar.leave = not sys.stderr.isatty()  # in a log file, nothing can be wiped
            while not done.wait(_POLL_SECONDS):
                self._read(lambda text: bar.write(text, file=bar.fp))
                if self._steps:
                    bar.update(self._steps - bar.n)

    def _read(self, say: Callable[[str], None]) -> None:
        for line in self._new_lines():
            if line.startswith(b'{"Step"'):
                self._steps += 1
                if not self._has_parted and self._differs(json.loads(line)["Step"]):
                    self._has_parted = True
                    say(f"B's bits part from A's at update {self._steps:,}. Ctrl-C gives the answer so far.")

    def _differs(self, step: dict[str, int]) -> bool:
        assert self._a is not None
        return self._steps > len(self._a.steps) or step.get("change", 0) != self._a.steps[self._steps - 1].change

    def _new_lines(self) -> list[bytes]:
        """Those of the first process that has records. Its folder goes when the run ends."""
        try:
            with min(self._folder.glob("process-*/events.jsonl")).open("rb") as file:
                file.seek(self._offset)
                lines = [line for line in file if line.endswith(b"\n")]
        except (ValueError, OSError):
            return []
        self._offset += sum(map(len, lines))
        return lines
