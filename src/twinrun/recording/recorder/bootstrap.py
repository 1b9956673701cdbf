"""Record a whole process, from Python's start-up to its exit, however that comes."""

import atexit
import sys
import traceback
from pathlib import Path
from typing import Any

from twinrun.common.redaction import learn, redact
from twinrun.recording.disk_space import cannot_write, is_disk_full
from twinrun.recording.options import WATCHED, Assignment
from twinrun.recording.recorder.locations import is_library
from twinrun.recording.recorder.patches import Patches
from twinrun.recording.recorder.session import Session
from twinrun.recording.recorder.usage import UsageLog
from twinrun.sandbox.lifeline import end_with_launcher


def start() -> None:
    if Session.current:
        return
    assignment = Assignment.inherited()
    if assignment.lifeline:  # torchrun puts each rank in a process group of its own, so each must look after itself
        end_with_launcher(assignment.lifeline)
    if mirror := assignment.mirror:  # an editable install leads to the user's folder, and not to its copy
        sys.path[:] = [mirror + own if own.startswith("/") and Path(mirror + own).is_dir() else own for own in sys.path]
    if Path(assignment.folder, WATCHED).exists():
        UsageLog(assignment).start()
    learn({}, sys.orig_argv)
    Session(assignment).start()
    _keep_pip_from_installing()
    atexit.register(_end)  # the first registered, so it runs after the script's own, and after its threads


def _keep_pip_from_installing() -> None:
    """A script may start pip in any way, but pip is a Python process of the run too. Each rerun would install anew."""
    patches = Patches()

    def skip(*_: object) -> int:
        print(f"twinrun installs no package, and skips: {' '.join(sys.orig_argv)}", file=sys.stderr)
        return 0

    def watch(module: str, command: str) -> None:
        patches.after_import(module, lambda: patches.set(getattr(sys.modules[module], command), "run", skip))

    watch("pip._internal.commands.install", "InstallCommand")
    watch("pip._internal.commands.uninstall", "UninstallCommand")


def _end() -> None:
    if session := Session.current:
        error = getattr(sys, "last_value", None)  # Python keeps the exception that ended the script
        if error is None or "pytest" in sys.modules:  # pytest leaves a failed test's there
            session.end("finished")
        elif is_disk_full(error):
            session.end("declined", cannot_write(session.folder, error))
        else:
            session.end("crashed", _describe(error))


def _describe(error: Any) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    own = next((frame for frame in reversed(frames) if not is_library(frame.filename)), None)
    place = f" at {Path(own.filename).name}:{own.lineno}" if own else ""
    if isinstance(error, EOFError) and "reading a line" in str(error):
        return f"waits for input{place}, and gets none here"
    # The error of a spawned process comes with its whole traceback as the message.
    text = redact(traceback.format_exception_only(error)[-1].strip())
    text = (text.splitlines()[-1] if "Traceback" in text else text)[:300]
    if "ModuleNotFoundError" in text:
        text += f". It ran under {sys.executable}, and --python PATH gives a bare script another interpreter"
    return f"crashed{place}: {text}"
