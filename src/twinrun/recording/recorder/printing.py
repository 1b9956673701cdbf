"""Note which of the user's lines prints which words. A class's name is a result as much as its number is."""

import re
import sys
from collections.abc import Callable
from functools import partial
from types import FrameType
from typing import Any

from twinrun.common.redaction import redact
from twinrun.recording.recorder.journal import Guard, Journal
from twinrun.recording.recorder.locations import is_library
from twinrun.recording.recorder.patches import Patches, Undo
from twinrun.recording.records import Words

# Letters alone, perhaps quoted or in a list. That leaves out numbers, paths, `dtype=float32` and `Linear(`.
_WORD = re.compile(r"""(?<!\S)[\[{'"]*([^\W\d]+(?:[-'][^\W\d]+)*)[\]}'".,:;!?]*(?!\S)""")
_PASSING_ON = ("/logging/__init__.py", "/pprint.py")  # the library code through which a script's own text goes
_MOST_CHARACTERS = 200


class Printing:
    """Words count once the script has a result to speak of. Before that, it prints its settings and its model."""

    def __init__(self, journal: Journal, has_results: Callable[[], bool]) -> None:
        self._journal = journal
        self._has_results = has_results
        self._guard = Guard(journal, "some printed words")
        self._unfinished: list[str] = []
        self._last: dict[tuple[str, ...], list[str]] = {}

    def watch(self, patches: Patches) -> None:
        for stream in (sys.stdout, sys.stderr):
            if hasattr(stream, "__dict__"):
                patches.add(partial(self._wrap, stream))

    def _wrap(self, stream: Any) -> Undo:
        write = stream.write

        def noting(text: str) -> int:
            written: int = write(text)
            if self._has_results():
                with self._guard:
                    self._note(text, sys._getframe(1))
            return written

        stream.write = noting
        return lambda: vars(stream).get("write") is noting and vars(stream).pop("write")

    def _note(self, text: str, frame: FrameType | None) -> None:
        while frame and frame.f_code.co_filename.endswith(_PASSING_ON):
            frame = frame.f_back
        if frame is None or is_library(frame.f_code.co_filename):
            return
        ended, newline, rest = text.rpartition("\n")
        if newline:
            self._write("".join([*self._unfinished, ended]), frame)
            self._unfinished.clear()
        if rest:
            self._unfinished.append(rest)

    def _write(self, printed: str, frame: FrameType) -> None:
        locations = self._journal.locations.users_stack(frame)
        words = _WORD.findall(printed)
        if self._last.get(locations) != words:
            self._last[locations] = words
            printed = redact(printed)
            calls = [self._journal.locations.texts[location] for location in locations]
            self._journal.write(Words(locations[0], calls, _WORD.findall(printed), printed.strip()[:_MOST_CHARACTERS]))
