"""What the launcher tells a run's supervisor, and what the supervisor reports."""

import json
import os
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Literal

SHARED_MEMORY = "/dev/shm"

# refused: a path, and why it could not be written.   offline: an address that was not reached.
# changed: the name and the arguments of an `os` function that the layer stood in for.   failed: why nothing was run.
Event = Literal["refused", "offline", "changed", "failed"]


@dataclass(frozen=True)
class Policy:
    scratch: str  # the run's own folder on disk
    memory: str  # and that in shared memory
    program: str  # the seccomp filter, in hexadecimal
    calls: dict[str, int]  # this machine's number for each system call
    origins: dict[str, str | None]  # the paths that start out as another real file, or as absent
    shared: list[str]  # the folders that the run writes for real
    own: list[str]  # twinrun's files, which the recorder reaches whatever the run removes
    unlisted: list[str]  # what the run does not see in a folder's listing
    network: bool
    journal: bool  # whether to report each change, so that it can be made for real afterwards

    @property
    def top(self) -> str:
        """The folder that stands for "/" in the layer."""
        return f"{self.scratch}/files"

    @property
    def memory_top(self) -> str:
        """The folder that stands for shared memory, through which a DataLoader's batches must not reach a disk."""
        return f"{self.memory}/files"

    @property
    def given(self) -> str:
        """The folder that stands for "/" among the files of another revision."""
        return f"{self.scratch}/given"

    @property
    def lifeline(self) -> str:
        return f"{self.memory}/lifeline"

    @property
    def file(self) -> str:
        return f"{self.scratch}/policy.json"

    def save(self) -> None:
        with open(self.file, "w") as file:
            json.dump(asdict(self), file)

    @staticmethod
    def load(path: str) -> "Policy":
        with open(path) as file:
            return Policy(**json.load(file))

    def report(self, event: Event, *details: str) -> None:
        """Write it at once, since a run that reaches its limit is killed."""
        with open(self._events, "a") as file:
            file.write(json.dumps([event, *details]) + "\n")

    def reported(self, event: Event) -> list[list[str]]:
        """Return the details of each such event, in their order."""
        if not os.path.exists(self._events):
            return []
        with open(self._events) as file:
            entries = [json.loads(line) for line in file if line.endswith("\n")]
        return [details for kind, *details in entries if kind == event]

    @property
    def _events(self) -> str:
        return f"{self.scratch}/events"


def as_prefixes(folders: Iterable[str]) -> tuple[str, ...]:
    """A path is one of the folders, or lies in one, if `f"{path}/".startswith` the result."""
    return tuple(folder.rstrip("/") + "/" for folder in folders)
