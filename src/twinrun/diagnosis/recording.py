"""`twinrun record`: the user's own run of a side, kept as a trace."""

from pathlib import Path

from twinrun.common.files import make_folder
from twinrun.diagnosis.sources import Replay, TraceSource, parse_side, source_of
from twinrun.errors import TwinrunError
from twinrun.isolation.runs import Isolation, Protection
from twinrun.recording import launch
from twinrun.recording.command import find_python
from twinrun.recording.options import Options
from twinrun.recording.trace import Trace


def record_side(
    text: str, folder: Path, options: Options, *, python: str | None, trust: bool, sandbox: bool
) -> tuple[Trace, list[str]]:
    """Return the trace, and what to tell about it. A run that a limit cuts short must not replace real results."""
    side = parse_side(text, trust, find_python(python))
    if isinstance(side, TraceSource):
        raise TwinrunError(f"{side.text} is a trace already. Give a script, or copy the folder.")
    command = side.command if isinstance(side, Replay) else side
    isolation = Isolation(make_folder(folder), Protection(sandbox=sandbox))
    if options.max_steps or options.timeout:
        trace = isolation.record_users_own(command, folder, options)
    else:
        trace = launch.record(command, folder, options)
    return trace, [*source_of(side, isolation).notes(trace), *isolation.notes]
