"""Start the processes of a DDP run.

Lightning's launcher would rerun the user's whole command in each, a sweep or a notebook included.
These read their settings from the run folder instead.
"""

import os
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

from twinrun.data.sources import load_table
from twinrun.data.split import make_split
from twinrun.signals import child_process, deferred_signals, end_with_parent
from twinrun.training.folder import RunFolder
from twinrun.training.result import Result


def fit_in_processes(folder: RunFolder, processes: int, show_bar: bool) -> Result:
    command = [sys.executable, "-m", __name__, str(folder.path), str(os.getpid())]
    with deferred_signals() as signals:
        with ExitStack() as stack:
            shared = _rendezvous(processes)
            ranks = [
                stack.enter_context(
                    child_process(
                        [*command, *(["bar"] if show_bar and rank == 0 else [])],
                        env=shared | {"LOCAL_RANK": str(rank)},
                        stdout=subprocess.DEVNULL,  # gloo announces its connections there
                    )
                )
                for rank in range(processes)
            ]
            while not signals and ranks[0].poll() is None and not any(rank.poll() for rank in ranks):
                time.sleep(0.05)
        result = folder.read_result()
        if result.status == "running":
            result.status = "interrupted" if signals else "failed"
            result.reason = None if signals else "A DDP process ended early. Its error, if any, is printed above."
            folder.write_result(result)
    return result


def _rendezvous(processes: int) -> dict[str, str]:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    defaults = {
        "OMP_NUM_THREADS": str(max(1, (os.cpu_count() or 1) // processes)),
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    }
    place = {
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(port),
        "WORLD_SIZE": str(processes),
        "NODE_RANK": "0",
    }
    return defaults | os.environ | place


def _run_rank(path: str, parent: str, *flags: str) -> None:
    end_with_parent(int(parent))
    from twinrun.training.fit import fit

    folder = RunFolder(Path(path))
    settings = folder.read_settings()
    fit(
        folder,
        settings,
        make_split(load_table(settings.data), settings),
        folder.read_result(),
        "bar" in flags,
    )


if __name__ == "__main__":
    _run_rank(*sys.argv[1:])
