"""Record a script in a fork of this process, which has torch loaded. That takes a tenth of a second, not three."""

import gc
import os
import random
import sys
import traceback
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest import mock

import numpy as np
import torch
import torch._dynamo  # the first optimizer would import it

from twinrun.diagnosis import reruns
from twinrun.diagnosis.api import diagnose
from twinrun.diagnosis.investigate import Manner
from twinrun.diagnosis.sources import parse_side, source_of
from twinrun.isolation.runs import Isolation, Protection
from twinrun.recording import launch
from twinrun.recording.options import Assignment, Options
from twinrun.recording.recorder.locations import _Owner
from twinrun.recording.recorder.probes import attach  # noqa: F401  (once here, and not in each fork)
from twinrun.recording.recorder.session import Session
from twinrun.recording.warm import WarmStarts
from twinrun.sandbox.entry import enter

cold_run = launch.run
torch.overrides.resolve_name(torch.add)  # builds a table, which each fork would need


@contextmanager
def warm_starts():
    """One run at a time, as a process with threads must not fork."""
    with (
        mock.patch.object(launch, "run", _run),
        mock.patch.object(reruns, "has_room_for_both", return_value=False),
        mock.patch.object(WarmStarts, "prepare"),
    ):
        yield


def quick_diff(folder):
    """Diff a.py and b.py from forks, with no report and no profile."""
    folder.mkdir()
    with warm_starts():
        isolation = Isolation(folder, Protection())
        a, b = (source_of(parse_side(name), isolation) for name in ("a.py", "b.py"))
        return diagnose(a, b, folder, Options(), Manner(tests_speed=False))[0]


def run_plainly(script, folder):
    """Run a script without the recorder, with its output in the folder. Return the exit status."""
    folder.mkdir()
    return _in_fork(lambda: _run_script([script], folder))


def _run(command, folder, options, cancel=None, starter=launch.cold_start):
    if options.profiler or not command.arguments[0].endswith(".py") or command.python != sys.executable:
        return cold_run(command, folder, options, cancel, starter)
    if 'device = "standin"' in Path(command.arguments[0]).read_text():  # autograd may have counted its devices here
        return cold_run(command, folder, options, cancel, starter)
    out, home = folder.absolute(), Path.cwd()

    def prepare():
        os.environ.update(command.environment)
        if command.sandbox:
            os.setsid()
            os.close(held)
            enter(command.sandbox)
        session = Session(Assignment(str(out), str(home), options))
        session.wait_for_launcher = lambda: os._exit(0)
        for frame, _ in traceback.walk_stack(None):  # the code that has forked is not the script's
            session.journal.locations._owners[frame.f_code.co_filename] = _Owner.PLUMBING
        session.start()

    with ExitStack() as stack:
        if command.sandbox:
            os.mkfifo(command.sandbox.lifeline)
            held = os.open(command.sandbox.lifeline, os.O_RDWR)
            stack.callback(os.close, held)
        return _in_fork(lambda: _run_script(command.arguments, folder, prepare))


def _in_fork(work):
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    status = 1
    gc.freeze()  # or each collection would copy the parent's pages
    try:
        script = work()  # noqa: F841  (its names live to the end, as a script's do)
        status = 0
    except SystemExit as exit:
        status = exit.code or 0
    except BaseException:
        traceback.print_exc()
    finally:
        for stream in (sys.stdout, sys.stderr):
            stream.close()
        os._exit(status)  # which the session has patched, to end first


def _run_script(arguments, folder, prepare=lambda: None):
    for number, name in ((1, "stdout"), (2, "stderr")):
        setattr(sys, name, log := (folder / f"{name}.log").open("w"))
        os.dup2(log.fileno(), number)
    torch.seed(), np.random.seed(), random.seed()  # as in a new process
    sys.argv = list(arguments)
    sys.path.insert(0, str(Path(sys.argv[0]).absolute().parent))
    prepare()
    sys.modules["__main__"] = script = type(sys)("__main__")
    script.__file__ = str(Path(sys.argv[0]).absolute())
    exec(compile(Path(script.__file__).read_bytes(), script.__file__, "exec"), vars(script))
    return script
