"""Start the runs of one command, each from the user's files as they are."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from twinrun.common.files import claim
from twinrun.errors import TwinrunError
from twinrun.isolation.enclosure import Enclosure, keep
from twinrun.isolation.layered import Layered
from twinrun.isolation.plain_copy import PlainCopy
from twinrun.isolation.scratch import remove_abandoned, scratch_folder
from twinrun.isolation.self_test import require_protection
from twinrun.recording import launch, storage
from twinrun.recording.command import Command
from twinrun.recording.launch import Starter, cold_start
from twinrun.recording.offline import offline_variables
from twinrun.recording.options import Options
from twinrun.recording.trace import FILES, Trace

_NO_SANDBOX = (
    "With --no-sandbox the runs had a plain copy of the project. What they wrote outside it, also through a link or an "
    "absolute path, is real, and later runs could read it."
)


@dataclass(frozen=True)
class Protection:
    """What the user chose."""

    sandbox: bool = True
    network: bool = False  # for every run, and not just each side's first

    @property
    def flags(self) -> list[str]:
        chosen = {"--no-sandbox": not self.sandbox, "--network": self.network}
        return [flag for flag, is_given in chosen.items() if is_given]


class Isolation:
    """`out` is the command's output folder. It holds the scratch files, and the runs do not see it.

    With `may_be_users`, the runs do see it if it holds something already, though not what it gains.
    """

    def __init__(self, out: Path, protection: Protection, may_be_users: bool = False) -> None:
        self._out = out.resolve()
        self._protection = protection
        remove_abandoned(self._out.parent)
        self._users_entries = {path for path in self._out.iterdir() if may_be_users and path.name != ".lock"}
        self._notes: dict[str, None] = {}
        self._is_checked = False

    @property
    def notes(self) -> list[str]:
        """What the answer should say about the runs so far."""
        return list(self._notes)

    def check(self) -> None:
        """Raise if the files cannot be protected. The first run does this by itself."""
        if not self._protection.sandbox:
            self._notes[_NO_SANDBOX] = None
        elif not self._is_checked:
            require_protection(self._out)
            self._is_checked = True

    def record(
        self,
        command: Command,
        folder: Path,
        options: Options,
        *,
        is_first: bool = False,
        starter: Starter = cold_start,
        cancel: threading.Event | None = None,
    ) -> Trace:
        """A side's first run reaches the network, and what it writes is kept in the trace's folder."""
        with self._enclosed(command, folder, is_first, keeps_files=is_first or options.keeps_files) as enclosure:
            status = launch.run(enclosure.command, folder, options, cancel, starter)
            launch.conclude(command.text, folder, status)
        if is_first or options.keeps_files:
            (folder / FILES).mkdir(exist_ok=True)  # even if empty, as that shows that the run wrote nothing
        return storage.load(folder)

    def profile(self, command: Command, folder: Path, options: Options) -> None:
        """Make a run that leaves no trace, only the profiler's files."""
        with self._enclosed(command, folder, is_first=False) as enclosure:
            launch.run(enclosure.command, folder, options)

    def record_users_own(self, command: Command, folder: Path, options: Options) -> Trace:
        """Let a run write as usual in the end, unless a limit has cut it short. Then its files stay with the trace."""
        if not self._protection.sandbox:
            return self.record(command, folder, options, is_first=True)
        with self._enclosed(command, folder, is_first=True, keeps_files=True, journal=True) as enclosure:
            assert isinstance(enclosure, Layered)
            status = launch.run(enclosure.command, folder, options)
            launch.conclude(command.text, folder, status)
            trace = storage.load(folder)
            if trace.complete:
                enclosure.write_for_real()
        return trace

    @contextmanager
    def _enclosed(
        self, command: Command, folder: Path, is_first: bool, keeps_files: bool = False, journal: bool = False
    ) -> Iterator[Enclosure]:
        self.check()
        network = is_first or self._protection.network
        if not network:
            offline = offline_variables(os.environ | command.environment)
            command = replace(command, environment=command.environment | offline)
        with claim(folder), scratch_folder(self._out) as scratch:
            enclosure = self._enclose(command, scratch, folder.resolve(), network, journal)
            try:
                yield enclosure
            except TwinrunError as error:
                raise _explained(error, enclosure, folder, network) from None
            finally:
                if isinstance(enclosure, Layered):
                    enclosure.share_caches()
                if keeps_files:
                    keep(enclosure.written(), folder)
                troubles = enclosure.troubles(has_failed=False)
                self._notes |= dict.fromkeys(f"A run of {command.text} {trouble}." for trouble in troubles)

    def _enclose(self, command: Command, scratch: Path, trace: Path, network: bool, journal: bool) -> Enclosure:
        own = [path for path in self._out.iterdir() if path not in self._users_entries]
        unlisted = own if self._users_entries else [self._out, *own]
        if not self._protection.sandbox:
            return PlainCopy(command, scratch=scratch, own=[trace, *unlisted])
        return Layered(
            command, scratch=scratch, trace=trace, own=own, unlisted=unlisted, network=network, journal=journal
        )


def _explained(error: TwinrunError, enclosure: Enclosure, folder: Path, network: bool) -> TwinrunError:
    """A script that fails for what the sandbox has refused it is not at fault."""
    text = enclosure.command.text
    if isinstance(enclosure, Layered) and (failure := enclosure.failure()):
        return TwinrunError(f"Cannot run {text}: {failure}. Check that it runs alone.")
    if troubles := enclosure.troubles(has_failed=True):
        return TwinrunError(
            f"In twinrun's sandbox, {text} {'; and it '.join(troubles[:3])}. It then did not finish. Its output is in "
            f"{folder / 'stderr.log'}"
        )
    if not network and "offline" in str(error).lower():
        return TwinrunError(
            f"Only each side's first run may reach the network, unless you add --network. Offline, {error}"
        )
    return error
