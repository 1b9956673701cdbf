"""A named pipe that the launcher holds open during a run. It closes even by kill -9, and then the run ends."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def held(path: str) -> Iterator[str]:
    os.mkfifo(path)
    with open(path, "r+b", buffering=0):
        yield path


def end_with_launcher(path: str) -> None:
    """Kill this process's group once the launcher lets go."""

    def watch() -> None:
        try:
            pipe = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
            os.set_blocking(pipe, True)
            os.read(pipe, 1)  # nothing is ever written
        finally:
            os.killpg(0, signal.SIGKILL)

    threading.Thread(target=watch, daemon=True).start()
