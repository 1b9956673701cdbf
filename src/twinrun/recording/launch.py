"""Run a command under the recorder. Every Python process that it starts records itself."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import Protocol

from twinrun.common.files import claim
from twinrun.common.redaction import redact_log
from twinrun.common.signals import child_process
from twinrun.errors import TwinrunError
from twinrun.recording.command import Command
from twinrun.recording.disk_space import cannot_write, full_disk_error
from twinrun.recording.options import WATCHED, Assignment, Options
from twinrun.recording.processes import Process, processes_in, stages
from twinrun.recording.storage import load, seal
from twinrun.recording.trace import LOGS, Trace
from twinrun.sandbox import lifeline

SECONDS_OF_SILENCE = 600  # with no update and no output, after which a script counts as hung
_GRACE_SECONDS = 3
_SANDBOX = Path(lifeline.__file__).with_name("__main__.py")


class Running(Protocol):
    def poll(self) -> int | None:
        """Return the exit status, once there is one."""


# Starts a command in an environment, with its logs in a folder. When the block ends, so does the command.
Starter = Callable[[Command, Mapping[str, str], Path], AbstractContextManager[Running]]


@contextmanager
def cold_start(command: Command, environment: Mapping[str, str], folder: Path) -> Iterator[Running]:
    with (folder / "stdout.log").open("wb") as out, (folder / "stderr.log").open("wb") as err:
        streams = {"stdin": subprocess.DEVNULL, "stdout": out, "stderr": err}
        with child_process(_line_of(command), env=environment, cwd=command.folder, **streams) as child:
            yield child


def _line_of(command: Command) -> list[str]:
    if command.sandbox is None:
        return command.line
    return [sys.executable, "-I", "-S", str(_SANDBOX), command.sandbox.file, *command.line]


def record(
    command: Command,
    folder: Path,
    options: Options,
    cancel: threading.Event | None = None,
    starter: Starter = cold_start,
) -> Trace:
    """Run the command once, into a new or empty folder. It writes as usual, as the user's own run does."""
    with claim(folder):
        status = run(command, folder, options, cancel, starter)
        conclude(command.text, folder, status)
    return load(folder)


def run(
    command: Command,
    folder: Path,
    options: Options,
    cancel: threading.Event | None = None,
    starter: Starter = cold_start,
) -> int:
    """Return the exit status. When this returns, every process of the run is gone or about to be."""
    environment = environment_of(command)
    deadline = time.time() + options.timeout if options.timeout else None
    if command.watched is not None:
        (folder / WATCHED).write_text(json.dumps(command.watched))
    with _lifeline(command) as pipe:
        assignment = Assignment(
            folder=str(folder.resolve()),
            home=str(command.folder or Path.cwd()),
            options=options,
            deadline=deadline,
            lifeline=pipe,
            mirror=command.mirror,
        )
        environment |= assignment.variables(environment.get("PYTHONPATH"))
        try:
            with starter(command, environment, folder) as child:
                return _wait(child, command, folder, options, cancel or threading.Event())
        except OSError as error:
            raise TwinrunError(f"Cannot run {command.text}: {error.strerror}. Check that it runs alone.") from None
        finally:
            (folder / WATCHED).unlink(missing_ok=True)
            for log in LOGS:
                redact_log(folder / log)


def environment_of(command: Command) -> dict[str, str]:
    inherited = {name: value for name, value in os.environ.items() if name not in command.unset}
    return {**inherited, "MPLBACKEND": "Agg", **command.environment}  # so that plt.show() returns


def conclude(command: str, folder: Path, status: int = 0) -> None:
    """Make a trace of what the processes left, or say why there is none."""
    processes = processes_in(folder)
    try:
        if error := full_disk_error(folder):
            raise error
        _check_ending(command, folder, status, list(processes.values()))
        seal(folder, command, stages(processes, command))
    except OSError as error:
        raise TwinrunError(f"{command} {cannot_write(folder, error)}") from None


@contextmanager
def _lifeline(command: Command) -> Iterator[str]:
    with ExitStack() as stack:
        if command.sandbox:
            path = command.sandbox.lifeline
        else:
            path = stack.enter_context(tempfile.TemporaryDirectory(prefix="twinrun-")) + "/lifeline"
        yield stack.enter_context(lifeline.held(path))


def _wait(child: Running, command: Command, folder: Path, options: Options, cancel: threading.Event) -> int:
    started = last_sign = checked = time.monotonic()
    written, first_halt = 0, None
    while child.poll() is None and not cancel.wait(0.02):
        if (now := time.monotonic()) - checked < 0.1:
            continue
        checked, processes = now, processes_in(folder).values()
        if any(process.status in ("stopped", "declined") for process in processes):
            first_halt = first_halt or now  # such a process waits for us, so that nothing after it gets to run
            if now - first_halt > _GRACE_SECONDS or _all_halted(list(processes)):
                return 0
            continue
        size = sum(path.stat().st_size for path in (*folder.glob("*.log"), *folder.glob("*/events.jsonl")))
        last_sign, written = now if size != written else last_sign, size
        if options.timeout and now - started > options.timeout + _GRACE_SECONDS:
            raise _hung(command, folder, f"it made no update when --timeout {options.timeout:g} ran out")
        if not options.timeout and now - last_sign > SECONDS_OF_SILENCE:
            raise _hung(command, folder, f"no update and no output for {SECONDS_OF_SILENCE} s")
    return child.poll() or 0


def _all_halted(processes: list[Process]) -> bool:
    halted = [process for process in processes if process.status in ("stopped", "declined")]
    return len(halted) >= halted[0].ranks


def _hung(command: Command, folder: Path, evidence: str) -> TwinrunError:
    return TwinrunError(
        f"{command.text} seems to hang: {evidence}. If it is only slow, raise --timeout. Logs: {folder}"
    )


def _check_ending(command: str, folder: Path, status: int, processes: list[Process]) -> None:
    logs = f"Its output is in {folder / 'stderr.log'}"
    if declined := next((p for p in processes if p.status == "declined"), None):
        raise TwinrunError(f"{command} {declined.reason}")
    if any(process.status == "stopped" for process in processes):
        return
    # A helper's crash is the script's own affair, as long as the script ends well.
    if crashed := next((p for p in processes if p.status == "crashed" and (status or p.steps)), None):
        raise TwinrunError(f"{command} {crashed.reason}. Check that it runs unattended on its own. {logs}")
    if status:
        how = f"was killed by {signal.Signals(-status).name}" if status < 0 else f"exited with {status}"
        raise TwinrunError(f"{command} {how}. Check that it runs unattended on its own. {logs}")
    if any(process.status == "running" and process.steps for process in processes):
        raise TwinrunError(f"{command} ended before a process that it trains in, or killed it. Let it wait. {logs}")
    if not any(process.steps or process.computed for process in processes):
        raise TwinrunError(
            f"{command} never trained, and gave out no tensor or array. Check that it needs no arguments, and that it "
            f"runs on this machine under Python 3.11 or newer, without -I, -E or a PYTHONPATH of its own. {logs}"
        )
