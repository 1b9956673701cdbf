"""python -m twinrun.recording.recorder.fork_server MODULE[:NAME]...: import these once, and fork for each script.

Its standard input is a socket, which brings another for each run. On that it reads the request, and answers with the
child's pid and then its exit status. A child turns itself into the process that a cold start would have made. If it
finds that it cannot, it starts cold after all.
"""

import builtins
import gc
import json
import os
import runpy
import shutil
import signal
import socket
import sys
from pathlib import Path
from typing import Any, NoReturn, TypedDict

from twinrun.recording.offline import OFFLINE
from twinrun.recording.options import STARTUP, VARIABLE, Assignment
from twinrun.recording.recorder import bootstrap
from twinrun.sandbox.entry import enter
from twinrun.sandbox.policy import Policy


class Request(TypedDict):
    line: list[str]  # the interpreter; a script, or -m and a module; their arguments
    environment: dict[str, str]
    folder: str
    policy: str | None  # the file that describes its sandbox
    changed: list[str]  # the files that it finds otherwise than this process did


def serve() -> Request:
    """Return only in a child, with the request that it is to carry out."""
    launcher = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDWR), 0)
    from twinrun.recording.recorder.torch_compat import DYNAMO

    for wanted in (DYNAMO, *sys.argv[1:], "twinrun.recording.recorder.probes.attach"):
        module, _, name = wanted.partition(":")
        __import__(module, fromlist=[name] if name else [])
    gc.freeze()  # or each child would copy these objects' pages, and search them on its way out
    if not _works_in_a_fork():
        raise SystemExit
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # nobody waits for the forks that wait for the runs
    while descriptors := socket.recv_fds(launcher, 1, 1)[1]:
        with socket.socket(fileno=descriptors[0]) as connection:
            if not os.fork():
                launcher.close()
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                return _start_child(connection)
    raise SystemExit


def _start_child(connection: socket.socket) -> Request:
    """Return only in the child. This process stays to report on it."""
    with connection.makefile() as lines:
        request: Request = json.loads(lines.readline())
    if not (child := os.fork()):
        os.setsid()
        return request
    try:
        connection.sendall(b"%d\n" % child)
        connection.sendall(b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    finally:
        os._exit(0)


def run(request: Request, imports: list[str]) -> None:
    import numpy as np
    import torch

    _, *arguments = sys.orig_argv = request["line"]
    os.chdir(request["folder"])
    for name in OFFLINE:
        del os.environ[name]
    os.environ.update(request["environment"])
    _open_logs()
    if request["policy"]:
        enter(Policy.load(request["policy"]))
    is_module = arguments[0] == "-m"
    search_path = [entry for entry in os.environ["PYTHONPATH"].split(os.pathsep) if entry != str(STARTUP)]
    own = [Path.cwd() if is_module else Path(arguments[0]).resolve().parent, *map(Path, search_path)]
    if any(map(_hides_a_loaded_module, own)) or _has_loaded(request["changed"]):
        _start_cold(request)
    if "huggingface_hub" in sys.modules and "HF_HUB_OFFLINE" not in os.environ:  # it read that as it was imported
        _start_cold(request)
    sys.path[:0] = [str(folder.absolute()) for folder in own]
    torch.default_generator.seed()  # a new process has new random numbers; `random` sees to that itself
    np.random.seed()

    bootstrap.start()
    _watch_variables(request, {"torch", *(name.partition(":")[0].partition(".")[0] for name in imports)})
    sys.argv = arguments[is_module:]
    if is_module:
        names = runpy.run_module(arguments[1], run_name="__main__", alter_sys=True)
        vars(sys.modules["__main__"])["script"] = names  # the recorder looks at the script's objects as it ends
    else:
        # Not runpy, which would give sys.argv[0] the absolute path that __file__ has.
        script = sys.modules["__main__"] = type(sys)("__main__")
        script.__file__ = str(Path(arguments[0]).absolute())
        exec(compile(Path(script.__file__).read_bytes(), script.__file__, "exec"), vars(script))


def _works_in_a_fork() -> bool:
    """Try it. A library that has started a thread, as onnxruntime does, crashes or hangs as a fork of it exits."""
    from twinrun.recording.recorder.torch_compat import has_lost_cuda

    if not (child := os.fork()):
        signal.alarm(5)
        raise SystemExit(has_lost_cuda())
    return os.waitpid(child, 0)[1] == 0


def _open_logs() -> None:
    for stream, name in ((1, "stdout.log"), (2, "stderr.log")):
        os.dup2(
            os.open(Path(Assignment.inherited().folder, name), os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o666), stream
        )


def _hides_a_loaded_module(folder: Path) -> bool:
    names = {file.stem for file in folder.glob("*.py")} | {file.parent.name for file in folder.glob("*/__init__.py")}
    return not (names - {"__main__", "twinrun"}).isdisjoint({*sys.modules, "sitecustomize"})


def _has_loaded(files: list[str]) -> bool:
    """Whether one of these files belongs to a package that is loaded, as an editable install of a library may."""
    packages = [module for name, module in sys.modules.items() if "." not in name and name != "twinrun"]
    folders = (
        [folder for package in packages for folder in getattr(package, "__dict__", {}).get("__path__") or ()]
        if files
        else []
    )
    prefixes = tuple(os.path.realpath(folder) + "/" for folder in folders)
    return any(file.startswith(prefixes) for file in files)


def _watch_variables(request: Request, awaited: set[str]) -> None:
    """Libraries read variables as they are imported, which a script may set first, as with OMP_NUM_THREADS."""
    import_module, put, process = builtins.__import__, os.putenv, os.getpid()
    at_start = dict(os.environ)

    def importing(name: str, *arguments: Any, **options: Any) -> Any:
        if (library := name.partition(".")[0]) in awaited:
            if os.environ != at_start and os.getpid() == process:
                _start_cold(request)
            awaited.difference_update({library, "numpy"})  # each of the others imports NumPy
            if not awaited and builtins.__import__ is importing:
                builtins.__import__ = import_module
        return import_module(name, *arguments, **options)

    def putting(name: bytes, value: bytes) -> None:
        key = os.fsdecode(name)  # in a cold start, Dynamo is imported late enough to see its own variables
        if key.startswith("TORCH") and os.fsdecode(value) != at_start.get(key) and os.getpid() == process:
            _start_cold(request)
        put(name, value)

    builtins.__import__, os.putenv = importing, putting  # type: ignore[assignment]


def _start_cold(request: Request) -> NoReturn:
    assignment = json.loads(request["environment"][VARIABLE])
    for folder in Path(assignment["folder"]).glob("process-*"):
        shutil.rmtree(folder)
    os.chdir(request["folder"])
    for stream in (1, 2):
        os.ftruncate(stream, 0)
        os.lseek(stream, 0, os.SEEK_SET)
    os.execve(request["line"][0], request["line"], request["environment"])


if __name__ == "__main__":
    preloaded = sys.argv[1:]
    run(serve(), preloaded)
