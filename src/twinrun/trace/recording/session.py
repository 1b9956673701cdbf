"""The life of a recording: its limits, and how it ends."""

import contextlib
import os
import platform
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from twinrun.trace.recording.seeds import Seeds
from twinrun.trace.recording.sites import Sites
from twinrun.trace.recording.writer import Writer
from twinrun.trace.records import Ending


@dataclass(frozen=True)
class Options:
    max_steps: int | None = None
    timeout: float | None = None
    snapshots: list[int] = field(default_factory=list)  # further steps to keep in full
    seed_shift: int = 0


class Session:
    def __init__(self, folder: Path, options: Options) -> None:
        self.options = options
        self.writer = Writer(folder)
        self.sites = Sites(self.writer)
        self.seeds = Seeds(self.sites, options.seed_shift)
        self.finish_recording: Callable[[], dict[str, Any]] = dict  # replaced once torch is imported
        self._deadline = time.monotonic() + (options.timeout or float("inf"))
        self._flushed = 0.0
        self._printed = (0, 0)
        self._ending = False
        os.register_at_fork(after_in_child=lambda: setattr(self.writer, "open", False))

    def step_done(self, step: int) -> None:
        now = time.monotonic()
        if step == 1:
            self._printed = _log_sizes()
        if now - self._flushed > 0.5:
            self._flushed = now
            self.writer.flush()
        if step == self.options.max_steps:
            self._exit("stopped", f"--max-steps {step}")
        if now > self._deadline:
            self._exit("stopped", f"--timeout {self.options.timeout:g}")

    def decline(self, reason: str) -> None:
        self._exit("declined", reason)

    def end(self, status: Literal["finished", "stopped", "crashed", "declined"], reason: str = "") -> None:
        self._ending = True
        ending = Ending(status, reason, printed=self._printed)
        if status in ("finished", "stopped"):
            vars(ending).update(self.finish_recording())
        ending.environment |= {"python": platform.python_version(), "machine": platform.machine()}
        self.writer.write(ending)
        self.writer.flush()

    def _exit(self, status: Literal["stopped", "declined"], reason: str) -> None:
        """Not by an exception, which the script might catch, and then save a half-trained model."""
        if not self._ending:
            self.end(status, reason)
            _log_sizes()
            os._exit(0)


def _log_sizes() -> tuple[int, int]:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):  # the script may have replaced or closed it
            stream.flush()
    return os.fstat(1).st_size, os.fstat(2).st_size
