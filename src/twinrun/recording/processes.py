"""The folders that the processes of a run leave, and what they say about the run as a whole."""

import json
from dataclasses import asdict, dataclass
from itertools import pairwise
from pathlib import Path

from twinrun.errors import TwinrunError

_FILE = "process.json"


@dataclass
class Process:
    """A process makes its folder when it first has something to tell, and rewrites this record when it ends."""

    rank: int = 0
    ranks: int = 1
    began: float = 0.0  # the times of its first and its last update
    ended: float = 0.0
    steps: int = 0
    computed: bool = False  # it never trained, but took results out of torch
    status: str = "running"  # or an Ending's
    reason: str = ""

    def save(self, folder: Path) -> None:
        draft = folder / f".{_FILE}"
        draft.write_text(json.dumps(asdict(self)))
        draft.replace(folder / _FILE)


def processes_in(folder: Path) -> dict[Path, Process]:
    """Return them in the order in which they began to train."""
    found = {path.parent: Process(**json.loads(path.read_text())) for path in folder.glob(f"process-*/{_FILE}")}
    return dict(sorted(found.items(), key=lambda item: item[1].began))


def steps_so_far(folder: Path) -> int:
    return sum(p.steps for p in processes_in(folder).values() if p.rank == 0 and p.status == "finished")


def stages(processes: dict[Path, Process], command: str) -> list[list[Path]]:
    """Group the processes that trained: the stages of the run in their order, and in each the ranks.

    If none trained, those that computed some result take their place.
    """
    groups: list[dict[int, Path]] = []
    trained = any(process.steps for process in processes.values())
    for path, process in processes.items():
        if process.steps if trained else process.computed:
            if not groups or process.rank in groups[-1] or len(groups[-1]) >= process.ranks:
                groups.append({})
            groups[-1][process.rank] = path
    found = [[group[rank] for rank in sorted(group)] for group in groups]
    if any(processes[later[0]].began < processes[earlier[0]].ended for earlier, later in pairwise(found)):
        raise TwinrunError(
            f"{command} trains in several processes at once that are not the ranks of one torch.distributed job, "
            "so their updates have no order. Diff one of them."
        )
    return found
