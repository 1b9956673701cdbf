"""Start scripts as forks of a process that has their libraries loaded. Most of a short run is `import torch`."""

import ast
import json
import os
import select
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from twinrun.common.signals import child_process
from twinrun.recording.command import Command
from twinrun.recording.launch import Running, Starter, cold_start, environment_of
from twinrun.recording.offline import MLFLOW, OFFLINE
from twinrun.recording.options import STARTUP, VARIABLE

# Those that take long to import, and that start no thread and open no device in doing so.
_LIBRARIES = (
    *("numpy", "scipy", "pandas", "sklearn", "matplotlib"),
    *("torchvision", "lightning", "pytorch_lightning", "transformers"),
)
_NEW_FOR_EACH_RUN = (VARIABLE, *OFFLINE, MLFLOW, "GIT_CEILING_DIRECTORIES", "PYTHONPATH", "PWD", "OLDPWD")
_MOST_SERVERS = 4


@dataclass(frozen=True)
class _Recipe:
    python: str
    imports: tuple[str, ...]  # each is "module", or "module:name"
    variables: tuple[tuple[str, str], ...]


class WarmStarts:
    """A Starter. Runs with the same interpreter, libraries and variables share a server, also at the same time."""

    def __init__(self) -> None:
        self._servers: dict[_Recipe, _Server] = {}  # the one that was used last comes last
        self._lock = threading.Lock()

    @contextmanager
    def __call__(self, command: Command, environment: Mapping[str, str], folder: Path) -> Iterator[Running]:
        with ExitStack() as stack:
            with self._lock:
                server = self._server_for(command, environment)
                fork = server and stack.enter_context(server.fork())
            if fork and fork.start(command, environment):
                yield fork
            else:
                yield stack.enter_context(cold_start(command, environment, folder))

    def prepare(self, command: Command) -> None:
        """Begin to load a command's libraries, and return at once."""
        with self._lock:
            self._server_for(command, environment_of(command))

    def close(self) -> None:
        while self._servers:
            self._servers.popitem()[1].close()

    def _server_for(self, command: Command, environment: Mapping[str, str]) -> "_Server | None":
        if not (command.python and _can_fork(command)):
            return None
        variables = sorted(item for item in environment.items() if item[0] not in _NEW_FOR_EACH_RUN)
        recipe = _Recipe(python=command.python, imports=_imports(command), variables=tuple(variables))
        server = self._servers.pop(recipe, None) or _Server(recipe)
        idle = [own for own, other in self._servers.items() if not other.forks]
        if idle and len(self._servers) >= _MOST_SERVERS:
            self._servers.pop(idle[0]).close()
        self._servers[recipe] = server
        return server


class _Server:
    def __init__(self, recipe: _Recipe) -> None:
        self.forks: set[_Fork] = set()  # that are in use
        self._exit = ExitStack()
        self._socket, theirs = socket.socketpair()
        self._exit.enter_context(self._socket)
        line = [recipe.python, "-P", "-m", "twinrun.recording.recorder.fork_server", *recipe.imports]
        environment = dict(recipe.variables) | OFFLINE | {"PYTHONPATH": str(STARTUP)}
        streams = {"stdin": theirs, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        with theirs, suppress(OSError):  # a cold start will say what is wrong
            self._exit.enter_context(child_process(line, env=environment, **streams))

    @contextmanager
    def fork(self) -> Iterator["_Fork"]:
        ours, theirs = socket.socketpair()
        with theirs, suppress(OSError):
            socket.send_fds(self._socket, [b"!"], [theirs.fileno()])
        fork = _Fork(ours)
        self.forks.add(fork)
        try:
            yield fork
        finally:
            fork.end()
            self.forks.discard(fork)

    def close(self) -> None:
        self._exit.close()


class _Fork:
    """One run. It has a socket of its own, on which it tells its pid and then its exit status."""

    def __init__(self, connection: socket.socket) -> None:
        self._socket = connection
        self._replies = connection.makefile("rb", buffering=0)
        self._pid = 0
        self._status: int | None = None

    def start(self, command: Command, environment: Mapping[str, str]) -> bool:
        """Return False if the server did not come up, as when a library cannot be imported."""
        request = {
            "line": command.line,
            "environment": dict(environment),
            "folder": str(command.folder or Path.cwd()),
            "policy": command.sandbox.file if command.sandbox else None,
            "changed": [str(path) for path in command.files],
        }
        with suppress(ConnectionError):
            self._socket.sendall(json.dumps(request).encode() + b"\n")
            self._pid = int(self._replies.readline() or 0)
        return bool(self._pid)

    def poll(self) -> int | None:
        if self._status is None and select.select([self._socket], [], [], 0)[0]:
            self._status = int(self._replies.readline() or -signal.SIGKILL)
        return self._status

    def end(self) -> None:
        with self._socket, self._replies:
            if not self._pid:
                return
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._pid, signal.SIGKILL)
            if self._status is None:
                with suppress(ProcessLookupError):  # it may not lead a group yet
                    os.kill(self._pid, signal.SIGKILL)
                self._replies.readline()


def prepare(starter: Starter, command: Command) -> None:
    if hasattr(starter, "prepare"):
        starter.prepare(command)


def _can_fork(command: Command) -> bool:
    """Elsewhere than on Linux, the system's libraries do not survive a fork."""
    is_plain = command.arguments[0] == "-m" or command.arguments[0].endswith(".py")
    return sys.platform == "linux" and is_plain


def _imports(command: Command) -> tuple[str, ...]:
    """Return what a script imports from known libraries at its top. Some load a name only when it is asked for."""
    try:
        script = (command.folder or Path.cwd()) / command.arguments[0]
        given = command.files.get(script.resolve())
        statements = ast.parse(given if isinstance(given, bytes) else script.read_bytes()).body
    except (OSError, SyntaxError, ValueError):
        return ()
    names = set()
    for statement in statements:
        if isinstance(statement, ast.Import):
            names |= {alias.name for alias in statement.names}
        elif isinstance(statement, ast.ImportFrom) and not statement.level:
            names |= {f"{statement.module}:{alias.name}" for alias in statement.names}
    return tuple(sorted(name for name in names if name.partition(":")[0].partition(".")[0] in _LIBRARIES))
