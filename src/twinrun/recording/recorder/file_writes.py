"""Find the lines that write some files. No hook sees every writer, so the files are looked at after each line."""

import os
import sys
from types import FrameType
from typing import Any

from twinrun.recording.recorder.journal import Journal
from twinrun.recording.recorder.locations import is_library
from twinrun.recording.recorder.patches import Patches, Undo
from twinrun.recording.records import Write


class FileWrites:
    def __init__(self, journal: Journal, paths: list[str], mirror: str) -> None:
        self._journal = journal
        self._mirror = mirror
        self._stamps = {path: _stamp(mirror + path) for path in paths}
        self._location = ""  # of the user's line that has been running

    def watch(self, patches: Patches) -> None:
        def trace() -> Undo:
            sys.settrace(self._on_call)
            return lambda: sys.settrace(None)

        patches.add(trace, hidden_from_compiler=False)

    def _on_call(self, frame: FrameType, event: str, argument: object) -> Any:
        if is_library(frame.f_code.co_filename):
            return None
        self._look()
        return self._on_line

    def _on_line(self, frame: FrameType, event: str, argument: object) -> Any:
        self._look()
        lines = self._journal.locations.users_stack(frame.f_back if event == "return" else frame)
        self._location = lines[0] if lines else self._location
        return self._on_line

    def _look(self) -> None:
        for path, stamp in self._stamps.items():
            self._stamps[path] = _stamp(self._mirror + path)
            if self._stamps[path] != stamp:
                self._journal.write(Write(path, self._location))


def _stamp(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)  # noqa: PTH116  (it runs at every line, and pathlib is slow)
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns
