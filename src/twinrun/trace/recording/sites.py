"""Find the line of the user's code that is running."""

import ast
import linecache
import os
import sys
import sysconfig
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from types import FrameType

from twinrun.trace.recording.writer import Writer
from twinrun.trace.records import Source

_TWINRUN = str(Path(__file__).parents[2]) + os.sep
_LIBRARIES = (sysconfig.get_path("stdlib") + os.sep, _TWINRUN, "<")


def is_library(file: str) -> bool:
    return file.startswith(_LIBRARIES) or "site-packages" in file or "dist-packages" in file


def library_is_importing(frame: FrameType | None) -> bool:
    """Whether a call comes from a library that is being imported, and so is none of the script's doing."""
    while frame and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    return bool(frame and frame.f_globals.get("__name__") != "__main__" and is_library(frame.f_code.co_filename))


class Sites:
    def __init__(self, writer: Writer) -> None:
        self.writer = writer
        self.own_folder = ""  # of a package run with -m, which is the user's even if it is installed
        self._home = Path.cwd()
        self._is_users: dict[str, bool] = {}
        self._names: dict[tuple[str, int], str] = {}

    def here(self) -> str:
        frame = self._next(sys._getframe(1))
        return self._name(frame.f_code.co_filename, frame.f_lineno) if frame else ""

    def loops(self) -> list[str]:
        """Return the loops around the running line, innermost first."""
        return [
            self._name(frame.f_code.co_filename, line)
            for frame in self._frames()
            for line in _loops_around(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_firstlineno)
        ]

    def _frames(self) -> Iterator[FrameType]:
        frame = self._next(sys._getframe(1))
        while frame:
            yield frame
            frame = self._next(frame.f_back)

    def _next(self, frame: FrameType | None) -> FrameType | None:
        known = self._is_users
        while frame:
            file = frame.f_code.co_filename
            if file not in known:
                own = bool(self.own_folder) and file.startswith(self.own_folder) and not file.startswith(_TWINRUN)
                known[file] = own or not is_library(file)
            if known[file]:
                break
            frame = frame.f_back
        return frame

    def _name(self, file: str, line: int) -> str:
        name = self._names.get((file, line))
        if name is None:
            path = self._home / file
            shown = path.relative_to(self._home) if path.is_relative_to(self._home) else path
            name = self._names[file, line] = f"{shown}:{line}"
            self.writer.write(Source(name, linecache.getline(str(path), line).strip()[:200]))
        return name


@cache
def _loops_around(file: str, line: int, function_start: int) -> list[int]:
    """The source only says where a loop is. What it did comes from the run."""
    try:
        tree = ast.parse("".join(linecache.getlines(file)))
    except (SyntaxError, ValueError):
        return []
    loops = [node for node in ast.walk(tree) if isinstance(node, ast.For | ast.While)]
    return sorted((n.lineno for n in loops if function_start <= n.lineno <= line <= (n.end_lineno or 0)), reverse=True)
