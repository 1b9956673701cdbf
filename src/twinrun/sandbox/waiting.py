"""Wait for the next thread of a run to stop.

Calls come in bursts: an import of torch makes tens of thousands. To wake a sleeping core takes longer than to answer
one. So while a core is free for the run, the supervisor polls for a moment before it sleeps.
"""

import os
import time

_THREADS_TOO = 0x40000000  # __WALL
_POLLING_SECONDS = 200e-6
_SECONDS_BETWEEN_LOOKS = 0.01  # at the machine's load


class Waiter:
    def __init__(self) -> None:
        self._has_free_core = False
        self._looked_at = 0.0

    def next_stop(self) -> tuple[int, int]:
        """Return the thread and its wait status."""
        began = time.monotonic()
        if began > self._looked_at + _SECONDS_BETWEEN_LOOKS:
            self._has_free_core = _runnable_threads() <= len(os.sched_getaffinity(0))
            self._looked_at = began
        while self._has_free_core and time.monotonic() < began + _POLLING_SECONDS:
            thread, status = os.waitpid(-1, _THREADS_TOO | os.WNOHANG)
            if thread:
                return thread, status
            os.sched_yield()
        return os.waitpid(-1, _THREADS_TOO)


def _runnable_threads() -> int:
    """On the whole machine, at this moment. The supervisor is one of them, and so is the thread that it has let go."""
    with open("/proc/loadavg") as file:
        return int(file.read().split()[3].partition("/")[0])
