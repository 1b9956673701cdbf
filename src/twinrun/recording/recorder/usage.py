"""Log what a process uses: the watched lines that it runs, modules named like the watched files, and the files read.

Each entry is a line of JSON, written at once, since a run that reaches its limit is killed.
"""

import json
import os
import sys
import threading
from contextlib import suppress
from functools import partial
from importlib.machinery import SourceFileLoader
from itertools import takewhile
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any

from twinrun.recording.options import USAGE, WATCHED, Assignment
from twinrun.recording.recorder.locations import is_library

_TWINRUN = str(Path(__file__).parents[2])
_OWN = (f"{_TWINRUN}/recording/", f"{_TWINRUN}/sandbox/", f"{_TWINRUN}/common/")
_MOST_READS = 10_000  # for each process. A folder of images would fill the log
_SYSTEM = ("/dev/", "/etc/", "/proc/", "/sys/", "/usr/lib/", "/usr/share/")
_COMPILER = "torch/_dynamo/symbolic_convert.py"  # runs the user's lines in an interpreter of its own


class UsageLog:
    def __init__(self, assignment: Assignment) -> None:
        self._folder = assignment.folder
        self._mirror = assignment.mirror
        watched = Path(assignment.folder, WATCHED)
        self._began = watched.stat().st_mtime_ns
        self._unseen = {self._mirror + file: set(lines) for file, lines in json.loads(watched.read_text()).items()}
        self._names = set(map(_short_name, self._unseen))
        self._traced: dict[object, str] = {}  # the watched files that have been loaded, by the name that they run under
        self._read: set[str] = set()

    def start(self) -> None:
        sys.addaudithook(self._on_audit)
        if not self._unseen:
            return
        for name, module in list(sys.modules.items()):  # a warm start has loaded some already
            file = getattr(module, "__dict__", {}).get("__file__")
            if isinstance(file, str) and not name.startswith(("twinrun", "__main__")):
                self._on_code(file)
        execute = SourceFileLoader.exec_module

        def execute_library_untraced(loader: SourceFileLoader, module: ModuleType) -> None:
            """Tracing would make `import torch` take several times as long."""
            tracer = sys.gettrace()
            sys.settrace(None if is_library(loader.path) else tracer)
            try:
                execute(loader, module)
            finally:
                sys.settrace(tracer)

        SourceFileLoader.exec_module = execute_library_untraced  # type: ignore[method-assign, assignment]
        threading.settrace(self._on_call)
        sys.settrace(self._on_call)

    def _on_audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "exec":
            self._on_code(getattr(arguments[0], "co_filename", ""))
        elif event == "open" and not isinstance(arguments[0], int):
            self._on_open(os.fsdecode(arguments[0]), arguments[2])

    def _on_code(self, name: str) -> None:
        """A module or a script is about to run."""
        if name.endswith(_COMPILER):
            self._traced[name] = _COMPILER
        if _short_name(name) not in self._names or name.startswith(_OWN):
            return
        file = os.path.realpath(name)
        folders = [self._users_path(os.path.realpath(folder)) for folder in sys.path]
        self._write("module", _module_name(Path(file)), self._users_path(file), file.startswith(self._mirror), folders)
        if file in self._unseen:
            # `__file__` is absolute, also where the code has the path as it was typed.
            self._traced |= dict.fromkeys((name, os.path.join(os.getcwd(), name)), file)
            sys.settrace(self._on_call)  # a library may be importing it

    def _on_call(self, frame: FrameType, event: str, argument: object) -> Any:
        """Python calls this for every frame, and what it returns for that frame's lines.

        It must be quick, and so it avoids `f_code`, each use of which calls the audit hooks.
        """
        if (file := self._traced.get(frame.f_globals.get("__file__"))) is None:
            return None
        code = frame.f_code
        if file == _COMPILER and code.co_name == "starts_line":
            with suppress(KeyError, AttributeError):
                self._ran(self._traced[frame.f_locals["self"].f_code.co_filename], frame.f_locals["lineno"])
        return partial(self._on_line, file) if self._unseen.get(file) and code.co_filename in self._traced else None

    def _on_line(self, file: str, frame: FrameType, event: str, argument: object) -> Any:
        if event == "line":
            self._ran(file, frame.f_lineno)
        return frame.f_trace

    def _ran(self, file: str, line: int) -> None:
        if line in self._unseen[file]:
            self._unseen[file].discard(line)
            self._write("line", self._users_path(file), line)

    def _on_open(self, name: str, flags: int) -> None:
        if flags & (os.O_WRONLY | os.O_TRUNC) or name.endswith(".pyc") or len(self._read) > _MOST_READS:
            return
        opened = name if is_library(name) else os.path.realpath(name)
        file = self._users_path(opened)
        if file in self._read or is_library(file) or file.startswith((*_SYSTEM, f"{self._folder}/")):
            return
        # A file that is newer than the run is its own work, such as a checkpoint.
        if not os.path.isfile(opened) or os.stat(opened).st_mtime_ns > self._began:
            return
        if not _is_library_starting(sys._getframe()):
            self._read.add(file)
            self._write("read", file)

    def _users_path(self, file: str) -> str:
        return file.removeprefix(self._mirror)

    def _write(self, *entry: object) -> None:
        with open(os.path.join(self._folder, USAGE), "a") as log:
            log.write(json.dumps(entry) + "\n")


def _short_name(file: str) -> str:
    return os.path.basename(file.removesuffix("/__init__.py")).partition(".")[0]


def _module_name(file: Path) -> str:
    """Return a file's dotted name, by the packages around it."""
    path = file.parent if file.name == "__init__.py" else file
    packages = takewhile(lambda folder: (folder / "__init__.py").exists(), path.parents)
    return ".".join([*reversed([folder.name for folder in packages]), _short_name(str(file))])


def _is_library_starting(frame: FrameType | None) -> bool:
    """Whether a library reads its own settings or caches as it is imported."""
    while frame and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    return bool(frame and frame.f_globals.get("__name__") != "__main__" and is_library(frame.f_code.co_filename))
