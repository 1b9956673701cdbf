"""Run a script under the recorder, in a process of its own."""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import threading
import time
from dataclasses import asdict, dataclass, field
from pathlib import Path

from twinrun.errors import TwinrunError
from twinrun.files import exclusive, make_folder
from twinrun.signals import child_process
from twinrun.trace.recording.session import Options
from twinrun.trace.trace import Trace, read_events, seal

SECONDS_OF_SILENCE = 600  # with no update and no output, after which a script counts as hung
_GRACE_SECONDS = 3
_LAUNCHERS = (
    "torchrun",
    "accelerate",
    "deepspeed",
    "mpirun",
    "srun",
    "torch.distributed.run",
    "torch.distributed.launch",
)


@dataclass(frozen=True)
class Command:
    text: str
    arguments: list[str]  # a script, or -m and a module; then its arguments
    python: str = sys.executable
    environment: dict[str, str] = field(default_factory=dict)

    @staticmethod
    def parse(text: str) -> "Command":
        """Read a script's path, or a command such as 'SEED=1 python -m pkg.train --lr 0.1'. No shell runs it."""
        try:
            words = [text] if os.path.isfile(text) else shlex.split(text)  # noqa: PTH113  (Path raises on long text)
        except ValueError as error:
            raise TwinrunError(f"Cannot read the command {text!r}: {error}. Check its quotes.") from None
        environment, python = {}, sys.executable
        while words and (setting := re.fullmatch(r"([A-Za-z_]\w*)=(.*)", words[0], re.DOTALL)):
            environment[setting[1]] = setting[2]
            del words[0]
        if words and re.fullmatch(r"python[\d.]*", Path(words[0]).name):
            named = words.pop(0)
            if named not in ("python", "python3"):
                python = shutil.which(named) or ""
                if not python:
                    raise TwinrunError(f"There is no interpreter {named}. Check its path.")
            while words and words[0] in ("-u", "-B"):
                del words[0]
        if words[:1] == ["twinrun"]:
            words.insert(0, "-m")
        if launcher := next((word for word in words[:2] if word in _LAUNCHERS), None):
            raise TwinrunError(
                f"{launcher} starts distributed training, and twinrun records one process. Run the script directly."
            )
        if not (len(words) > 1 and words[0] == "-m") and not (words and Path(words[0]).is_file()):
            raise TwinrunError(
                f"{(words or [text])[0]!r} is no file. Give a Python script, or a quoted command such as "
                '"train.py --lr 0.1" or "python -m pkg.train".'
            )
        return Command(text, words, python, environment)


def record(command: Command, folder: Path, options: Options, cancel: threading.Event | None = None) -> Trace:
    """Run the command once, into a new or empty folder."""
    folder = make_folder(folder)
    with exclusive(folder):
        if any(path.name != ".lock" for path in folder.iterdir()):
            raise TwinrunError(f"{folder} is not empty, and nothing is overwritten. Choose another folder with --out.")
        status = _run(command, folder, options, cancel or threading.Event())
        _check_ending(command, folder, status)
        seal(folder, command.text)
    return Trace.load(folder)


def _run(command: Command, folder: Path, options: Options, cancel: threading.Event) -> int:
    main = Path(__file__).parent / "recording" / "main.py"
    # -P keeps main.py's folder off the script's import path.
    line = [command.python, "-P", str(main), str(folder.absolute()), str(os.getpid()), json.dumps(asdict(options))]
    environment = {**os.environ, "MPLBACKEND": "Agg", **command.environment}  # so that plt.show() returns
    with (
        (folder / "stdout.log").open("wb") as out,
        (folder / "stderr.log").open("wb") as err,
        child_process(
            [*line, *command.arguments], stdin=subprocess.DEVNULL, stdout=out, stderr=err, env=environment
        ) as child,
    ):
        started = last_sign = checked = time.monotonic()
        written = 0
        while child.poll() is None and not cancel.wait(0.02):
            if (now := time.monotonic()) - checked < 0.5:
                continue
            checked, size = now, sum(path.stat().st_size for path in folder.iterdir())
            last_sign, written = now if size != written else last_sign, size
            if options.timeout and now - started > options.timeout + _GRACE_SECONDS:
                raise _hung(command, folder, f"it made no update when --timeout {options.timeout:g} ran out")
            if not options.timeout and now - last_sign > SECONDS_OF_SILENCE:
                raise _hung(command, folder, f"no update and no output for {SECONDS_OF_SILENCE} s")
        return child.poll() or 0


def _hung(command: Command, folder: Path, evidence: str) -> TwinrunError:
    return TwinrunError(
        f"{command.text} seems to hang: {evidence}. If it is only slow, raise --timeout. Logs: {folder}"
    )


def _check_ending(command: Command, folder: Path, status: int) -> None:
    events = read_events(folder, "Ending") if (folder / "events.jsonl").exists() else {}
    logs = f"Its output is in {folder / 'stderr.log'}"
    if "Ending" not in events:
        how = f"was killed by {signal.Signals(-status).name}" if status < 0 else f"ended abruptly, with status {status}"
        raise TwinrunError(f"{command.text} {how}. Check that it runs on its own, with Python 3.11 or newer. {logs}")
    ending = events["Ending"][-1]
    if ending["status"] == "declined":
        raise TwinrunError(f"{command.text} {ending['reason']}")
    if ending["status"] == "crashed":
        raise TwinrunError(f"{command.text} {ending['reason']}. Check that it runs unattended on its own. {logs}")
    if not ending.get("steps"):
        raise TwinrunError(
            f"{command.text} never trained: it made no weight update in its own process. "
            f"Check that it needs no arguments, and starts no other process to do the training. {logs}"
        )
