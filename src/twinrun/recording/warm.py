"""Start scripts as forks of a process that has their libraries loaded. Most of a short run is `import torch`."""

import ast
import json
import os
import select
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from twinrun.common.signals import child_process
from twinrun.recording.command import Command
from twinrun.recording.launch import Running, cold_start
from twinrun.recording.offline import MLFLOW, OFFLINE
from twinrun.recording.options import VARIABLE

# Those that take long to import, and that start no thread and open no device in doing so.
_LIBRARIES = ("numpy", "scipy", "pandas", "sklearn", "matplotlib", "torchvision", "lightning", "pytorch_lightning")
_NEW_FOR_EACH_RUN = (VARIABLE, *OFFLINE, MLFLOW, "GIT_CEILING_DIRECTORIES", "PYTHONPATH", "PWD", "OLDPWD")
_MOST_IDLE = 4
Recipe = tuple[tuple[str, ...], tuple[tuple[str, str], ...]]  # a server's libraries and its variables


class WarmStarts:
    """A Starter. Each server runs one script at a time, and there are as many as runs that overlap."""

    def __init__(self) -> None:
        self._idle: list[_Server] = []
        self._broken: set[Recipe] = set()
        self._lock = threading.Lock()

    @contextmanager
    def __call__(self, command: Command, environment: Mapping[str, str], folder: Path) -> Iterator[Running]:
        variables = sorted(item for item in environment.items() if item[0] not in _NEW_FOR_EACH_RUN)
        recipe = _libraries(command), tuple(variables)
        server = self._take(recipe) if _can_fork(command) and recipe not in self._broken else None
        if server is None or not server.fork(command, environment):
            self._broken |= {recipe} if server else set()
            with cold_start(command, environment, folder) as child:
                yield child
            return
        try:
            yield server
        finally:
            server.end_child()
            with self._lock:
                self._idle.append(server)
                if len(self._idle) > max(_MOST_IDLE, threading.active_count()):
                    self._idle.pop(0).close()

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def _take(self, recipe: Recipe) -> "_Server":
        with self._lock:
            if server := next((server for server in self._idle if server.recipe == recipe), None):
                self._idle.remove(server)
        return server or _Server(recipe)


class _Server:
    def __init__(self, recipe: Recipe) -> None:
        self.recipe, self._exit = recipe, ExitStack()
        line = [sys.executable, "-P", "-m", "twinrun.recording.recorder.fork_server", *recipe[0]]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        process = self._exit.enter_context(child_process(line, env=dict(recipe[1]) | OFFLINE, bufsize=0, **pipes))
        assert process.stdin is not None and process.stdout is not None
        self._requests, self._replies = map(self._exit.enter_context, (process.stdin, process.stdout))
        self._child = 0
        self._status: int | None = None

    def fork(self, command: Command, environment: Mapping[str, str]) -> bool:
        """Return False if the server did not come up, as when a library cannot be imported."""
        request = {
            "line": command.line,
            "environment": dict(environment),
            "folder": str(command.folder or Path.cwd()),
            "policy": command.sandbox.file if command.sandbox else None,
            "changed": [str(path) for path in command.files],
        }
        self._child, self._status = 0, None
        try:
            with suppress(BrokenPipeError):
                self._requests.write(json.dumps(request).encode() + b"\n")
            self._child = int(self._replies.readline() or 0)
        finally:
            if not self._child:
                self.close()
        return bool(self._child)

    def poll(self) -> int | None:
        if self._status is None and select.select([self._replies], [], [], 0)[0]:
            self._status = int(self._replies.readline() or -signal.SIGKILL)
        return self._status

    def end_child(self) -> None:
        for kill in (os.killpg, os.kill) if self._status is None else (os.killpg,):  # it may not lead a group yet
            with suppress(ProcessLookupError, PermissionError):
                kill(self._child, signal.SIGKILL)
        if self._status is None:
            self._replies.readline()

    def close(self) -> None:
        self._exit.close()


def _can_fork(command: Command) -> bool:
    """Elsewhere than on Linux, the system's libraries do not survive a fork."""
    is_plain = command.arguments[0] == "-m" or command.arguments[0].endswith(".py")
    return sys.platform == "linux" and command.python == sys.executable and is_plain


def _libraries(command: Command) -> tuple[str, ...]:
    """Return the modules of known libraries that a script imports at its top."""
    try:
        script = (command.folder or Path.cwd()) / command.arguments[0]
        given = command.files.get(script.resolve())
        statements = ast.parse(given if isinstance(given, bytes) else script.read_bytes()).body
    except (OSError, SyntaxError, ValueError):
        return ()
    names = [alias.name for statement in statements if isinstance(statement, ast.Import) for alias in statement.names]
    names += [statement.module or "" for statement in statements if isinstance(statement, ast.ImportFrom)]
    return tuple(sorted({name for name in names if name.partition(".")[0] in _LIBRARIES}))
