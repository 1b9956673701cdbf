"""Find the line of the user's code that is running."""

import ast
import linecache
import os
import re
import sys
import sysconfig
from collections.abc import Iterable
from enum import Enum, auto
from functools import cache
from itertools import pairwise
from pathlib import Path
from types import CodeType, FrameType

from twinrun.common.redaction import redact
from twinrun.recording.options import inherited_mirror
from twinrun.recording.recorder.writer import Writer
from twinrun.recording.records import THROUGH, SourceLine, own_line

_TWINRUN = str(Path(__file__).parents[2]) + os.sep
_INSTALLED = re.compile(r".*(?:site|dist)-packages/")
_UNINSTALLED_LIBRARIES = (sysconfig.get_path("stdlib") + os.sep, _TWINRUN, "<")


class _Owner(Enum):
    USER = auto()
    LIBRARY = auto()
    PLUMBING = auto()  # torch, Python and twinrun, whose lines tell the user nothing


def is_library(file: str) -> bool:
    return file.startswith(_UNINSTALLED_LIBRARIES) or bool(_INSTALLED.match(file))


def library_is_importing(frame: FrameType | None) -> bool:
    """Whether a call comes from a library that is being imported, and so is none of the script's doing."""
    while frame and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    return bool(frame and frame.f_globals.get("__name__") != "__main__" and is_library(frame.f_code.co_filename))


class Locations:
    def __init__(self, writer: Writer, home: Path) -> None:
        self._writer, self._home, self._mirror_top = writer, home, inherited_mirror()
        self._owners: dict[str, _Owner] = {}
        self.texts: dict[str, str] = {}
        self._users_lines: set[str] = set()
        self._names: dict[tuple[str, int], str] = {}

    def here(self) -> str:
        frame: FrameType | None = sys._getframe(1)
        library, owners = None, self._owners
        while frame:
            file = frame.f_code.co_filename
            owner = owners.get(file) or self._owner(file)
            if owner is _Owner.USER:
                own = self.name(file, frame.f_lineno)
                return own + THROUGH + self.name(library.f_code.co_filename, library.f_lineno) if library else own
            if owner is _Owner.LIBRARY:
                library = library or frame
            frame = frame.f_back
        return ""

    def site(self) -> int:
        """Return a number that tells the calls within the user's running line apart."""
        frame: FrameType | None = sys._getframe(1)
        while frame and self._owner(frame.f_code.co_filename) is not _Owner.USER:
            frame = frame.f_back
        return frame.f_lasti if frame else 0

    def in_stack(self, stack: Iterable[tuple[str, int]]) -> str:
        """As `here`, for files and line numbers, innermost first. Without a line of the user's, it is the library's."""
        library = ""
        for file, line in stack:
            if (owner := self._owner(file)) is _Owner.USER:
                return self.name(file, line) + (THROUGH + library if library else "")
            if owner is _Owner.LIBRARY:
                library = library or self.name(file, line)
        return library

    def of(self, code: CodeType) -> str:
        """Return where a function is defined, if it is the user's."""
        is_users = self._owner(code.co_filename) is _Owner.USER
        return self.name(code.co_filename, code.co_firstlineno) if is_users else ""

    def body_of(self, code: CodeType) -> str:
        """Return where a function's first statement is."""
        start = first_line(code)
        lines = (line for *_, line in code.co_lines() if line and line > start)
        return self.name(code.co_filename, min(lines, default=start))

    def users_stack(self, frame: FrameType | None) -> tuple[str, ...]:
        """Return the user's lines that lead to a frame, innermost first."""
        lines = []
        while frame:
            if self._owner(frame.f_code.co_filename) is _Owner.USER:
                lines.append(self.name(frame.f_code.co_filename, frame.f_lineno))
            frame = frame.f_back
        return tuple(lines)

    def is_users(self, location: str) -> bool:
        return own_line(location) in self._users_lines

    def loops(self) -> list[str]:
        """Return the user's loops around the running line, innermost first."""
        frame: FrameType | None = sys._getframe(1)
        found = []
        while frame:
            file = frame.f_code.co_filename
            if self._owner(file) is _Owner.USER:
                lines = _loops_around(file, frame.f_lineno, frame.f_code.co_firstlineno)
                found += [self.name(file, line) for line in lines]
            frame = frame.f_back
        return found

    def _owner(self, file: str) -> _Owner:
        if file not in self._owners:
            installed = _INSTALLED.match(file)
            package = file[installed.end() :].partition("/")[0] if installed else None
            if not is_library(file) or (package == _package_being_run() and package not in ("torch", "twinrun")):
                self._owners[file] = _Owner.USER
            elif installed and package not in ("torch", "numpy", "twinrun", "lightning_utilities"):
                self._owners[file] = _Owner.LIBRARY
            else:
                self._owners[file] = _Owner.PLUMBING
        return self._owners[file]

    def name(self, file: str, line: int) -> str:
        name = self._names.get((file, line))
        if name is None:
            path = self._home / file
            real, home = (Path(str(own).removeprefix(self._mirror_top)) for own in (path, self._home))
            shown = real.relative_to(home) if real.is_relative_to(home) else real
            name = self._names[file, line] = f"{_INSTALLED.sub('', str(shown))}:{line}"
            self.texts[name] = redact(linecache.getline(str(path), line).strip())[:200]
            if self._owner(file) is _Owner.USER:
                self._users_lines.add(name)
            self._writer.write(SourceLine(name, self.texts[name]))
        return name


def first_line(code: CodeType) -> int:
    """Return the line of a function's `def`. Python's own first line is that of its decorators."""
    lines = linecache.getlines(code.co_filename)
    following = range(code.co_firstlineno, len(lines) + 1)
    return next((line for line in following if re.search(r"\b(def|lambda)\b", lines[line - 1])), code.co_firstlineno)


def _package_being_run() -> str:
    """A package that is run with -m is the user's, even if it is installed."""
    return next((name.partition(".")[0] for flag, name in pairwise(sys.orig_argv[:5]) if flag == "-m"), "")


@cache
def _loops_around(file: str, line: int, function_start: int) -> list[int]:
    """The source only says where a loop is. What it did comes from the run."""
    try:
        tree = ast.parse("".join(linecache.getlines(file)))
    except (SyntaxError, ValueError):
        return []
    loops = [node for node in ast.walk(tree) if isinstance(node, ast.For | ast.While)]
    return sorted((n.lineno for n in loops if function_start <= n.lineno <= line <= (n.end_lineno or 0)), reverse=True)
