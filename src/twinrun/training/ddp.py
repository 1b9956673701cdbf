"""Train with DDP, from a child process: python -m twinrun.training.ddp RUN PARENT [bar]

Lightning's launcher starts the other ranks by running its process's command again. In the user's own process, that
would be a whole sweep or a notebook. This command only reads the run folder.
"""

import os
import sys
import time
from pathlib import Path

from twinrun.common.cores import available_cores
from twinrun.common.signals import child_process, deferred_signals, end_with_parent
from twinrun.common.streams import ignore_broken_pipes
from twinrun.tables.sources import load_table
from twinrun.tables.split import make_split
from twinrun.training.folder import RunFolder
from twinrun.training.result import Result
from twinrun.training.workdir import working_folder

_RANK_VARIABLES = (
    *("RANK", "LOCAL_RANK", "NODE_RANK", "GROUP_RANK", "WORLD_SIZE"),
    *("MASTER_ADDR", "MASTER_PORT", "SLURM_PROCID"),
)


def fit_in_processes(folder: RunFolder, processes: int, show_bar: bool) -> Result:
    command = [sys.executable, "-m", __name__, str(folder.path.absolute()), str(os.getpid()), *["bar"] * show_bar]
    with deferred_signals() as signals:
        with child_process(command, env=_environment(folder, processes), cwd=working_folder()) as first_rank:
            while not signals and first_rank.poll() is None:
                time.sleep(0.05)
        result = folder.read_result()
        if result.status == "running":
            result.status = "interrupted" if signals else "failed"
            result.reason = None if signals else "A DDP process ended early. Its error, if any, is printed above."
            folder.write_result(result)
    return result


def _environment(folder: RunFolder, processes: int) -> dict[str, str]:
    inherited = {name: value for name, value in os.environ.items() if name not in _RANK_VARIABLES}
    defaults = {
        "OMP_NUM_THREADS": str(max(1, available_cores() // processes)),
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    }
    earlier = folder.read_environment()
    return defaults | inherited | ({"OMP_NUM_THREADS": str(earlier.threads)} if earlier else {})


def _run_rank(path: str, parent: str, *flags: str) -> None:
    ignore_broken_pipes()
    if "LOCAL_RANK" not in os.environ:  # the other ranks are this one's children, and end with it
        end_with_parent(int(parent))
    from twinrun.training.fit import fit

    folder = RunFolder(Path(path))
    settings = folder.read_settings()
    fit(folder, settings, make_split(load_table(settings.data), settings), folder.read_result(), "bar" in flags)


if __name__ == "__main__":
    _run_rank(*sys.argv[1:])
