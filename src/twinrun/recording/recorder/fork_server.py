"""python -m twinrun.recording.recorder.fork_server LIBRARY...: import the libraries once, and fork for each script.

It reads one request per line from standard input, and answers with the child's pid and then its exit status. A child
turns itself into the process that a cold start would have made. If it finds that it cannot, it starts cold after all.
"""

import builtins
import gc
import importlib
import json
import os
import runpy
import shutil
import signal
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
    requests, replies = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w", buffering=1)
    for stream in (0, 1):
        os.dup2(os.open(os.devnull, os.O_RDWR), stream)
    from twinrun.recording.recorder.torch_compat import DYNAMO

    for library in (DYNAMO, *sys.argv[1:], "twinrun.recording.recorder.probes.attach"):
        importlib.import_module(library)
    gc.freeze()  # or each child would copy these objects' pages, and search them on its way out
    if not _can_end_in_a_fork():
        raise SystemExit
    for line in requests:
        if not (child := os.fork()):
            os.setsid()
            requests.close()
            replies.close()
            request: Request = json.loads(line)
            return request
        print(child, file=replies)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), file=replies)
    raise SystemExit


def run(request: Request, libraries: list[str]) -> None:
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
    _watch_variables(request, {"torch", *(library.partition(".")[0] for library in libraries)})
    sys.argv = arguments[is_module:]
    if is_module:
        names = runpy.run_module(arguments[1], run_name="__main__", alter_sys=True)
        vars(sys.modules["__main__"])["script"] = names  # the recorder looks at the script's objects as it ends
    else:
        # Not runpy, which would give sys.argv[0] the absolute path that __file__ has.
        script = sys.modules["__main__"] = type(sys)("__main__")
        script.__file__ = str(Path(arguments[0]).absolute())
        exec(compile(Path(script.__file__).read_bytes(), script.__file__, "exec"), vars(script))


def _can_end_in_a_fork() -> bool:
    """Try it. A library that has started a thread, as onnxruntime does, crashes or hangs as a fork of it exits."""
    if not (child := os.fork()):
        signal.alarm(5)
        raise SystemExit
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
