"""Find out, by a real write, whether the kernel protects the user's files on this system."""

import platform
import sys
from pathlib import Path

from twinrun.errors import TwinrunError
from twinrun.isolation.layered import Layered
from twinrun.isolation.scratch import scratch_folder
from twinrun.recording import launch
from twinrun.recording.command import Command
from twinrun.recording.options import Options

_MACHINES = ("x86_64", "aarch64")


def require_protection(out: Path) -> None:
    if cause := _why_unprotected(out):
        raise TwinrunError(
            f"Nothing was run, as your files cannot be protected from the scripts' writes here: {cause}. With "
            "--no-sandbox, they run in a plain copy of the project, and what they write outside it is real."
        )


def _why_unprotected(out: Path) -> str | None:
    if sys.platform != "linux" or platform.machine() not in _MACHINES:
        return f"that takes Linux on {' or '.join(_MACHINES)}, and this is {platform.system()} on {platform.machine()}"
    try:
        import pyseccomp  # noqa: F401
    except (RuntimeError, OSError, AttributeError) as error:
        return f"libseccomp 2.4 or newer is missing ({error}). Debian's package is libseccomp2"

    with scratch_folder(out) as folder, scratch_folder(out) as scratch:
        precious = folder / "precious"
        precious.write_text("old\n")
        logs = folder / "logs"
        logs.mkdir()
        script = 'echo new >> "$0" && while read -r line; do echo "$line"; done < "$0"'
        command = Command("a test", ["/bin/sh", "-c", script, str(precious)], python=None)
        layered = Layered(command, scratch=scratch, trace=logs, own=[], unlisted=[], network=False)
        launch.run(layered.command, logs, Options())
        if failure := layered.failure():
            return failure + _hint(failure)
        if precious.read_text() != "old\n":
            return "a test wrote to a real file"
        if (logs / "stdout.log").read_text() != "old\nnew\n":
            return f"a test could not read back its own write. {(logs / 'stderr.log').read_text()[-300:]}".strip()
    return None


def _hint(failure: str) -> str:
    if failure.startswith("ptrace"):
        return (
            ". A debugger or strace may be following twinrun, or the system forbids ptrace (kernel.yama.ptrace_scope)"
        )
    if failure.startswith("prctl"):
        return ". The system does not allow a seccomp filter"
    return ""
