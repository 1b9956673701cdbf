"""What a recording is asked to do, and how that reaches the processes of a run."""

import json
import os
from dataclasses import asdict, dataclass, field
from pathlib import Path

from twinrun.errors import TwinrunError

VARIABLE = "TWINRUN_RECORDING"
PROFILE = "profile.json"  # what a process under the profiler leaves in its own folder
WATCHED = "watched"  # in a run's folder: the lines to look out for. With it, the run logs what it uses
USAGE = "usage"  # that log
STOP = "stop"  # in a run's folder: the user has pressed Ctrl-C, so end after the next update
STARTUP = Path(__file__).parent / "recorder" / "startup"  # holds the sitecustomize that reads it


@dataclass(frozen=True)
class Options:
    max_steps: int | None = None
    timeout: float | None = None
    snapshots: list[int] = field(default_factory=list)  # further steps to keep in full
    seed_shift: int = 0
    # The rest are for runs that explain or test another, never for the one that is judged.
    eager: bool = False  # run compiled code uncompiled, to see into it
    tape: int | None = None  # the step to tape. The one after the last holds what follows training
    shadows_from: int | None = None  # the step from which each value has a float64 shadow, with a tape or without
    imports_torch: bool = False  # for the tape of a script that does not, as the recorder needs it
    unfused: bool = False  # compute attention in plain operations, so that the tape shows its scores and weights too
    watches_writes: bool = False  # note each tensor's last write, in the steps that are not taped
    notes_moments: bool = False  # of a script that never trains
    window: list[int] = field(default_factory=list)  # the two moments between which to tape
    transplants: str | None = None  # an .npz file of values that replace some on the tape, by their serial numbers
    whole: list[int] = field(default_factory=list)  # the serial numbers of values to keep whole, however large
    last_serial: int | None = None  # stop after this value on the tape
    keeps_files: bool = False  # as a side's first run does
    watched_files: list[str] = field(default_factory=list)  # note each line that changes one
    checkpoint_every: int | None = None
    guide: str | None = None  # a file that lists another run's checkpoints, to continue from in place of its own
    profiler: str | None = None  # the path of pyinstrument. With it, record nothing, and sample where the time goes


def limits_of(max_steps: int | None, timeout: float | None) -> Options:
    if (max_steps is not None and max_steps < 1) or (timeout is not None and not timeout > 0):
        raise TwinrunError("max_steps and timeout must be above 0, or None for no limit.")
    return Options(max_steps, timeout)


@dataclass(frozen=True)
class Assignment:
    """What every process of one run shares."""

    folder: str
    home: str  # locations are relative to it
    options: Options
    deadline: float | None = None
    lifeline: str | None = None  # a named pipe that the launcher holds open. None if there is no launcher
    mirror: str = ""  # in a plain copy of the project, what its paths have before the user's own

    def variables(self, python_path: str | None) -> dict[str, str]:
        """Return the environment variables under which a new Python process records itself."""
        path = os.pathsep.join(filter(None, [str(STARTUP), python_path]))
        return {VARIABLE: json.dumps(asdict(self)), "PYTHONPATH": path}

    @staticmethod
    def inherited() -> "Assignment":
        fields = json.loads(os.environ[VARIABLE])
        return Assignment(**fields | {"options": Options(**fields["options"])})


def inherited_mirror() -> str:
    return Assignment.inherited().mirror if VARIABLE in os.environ else ""
