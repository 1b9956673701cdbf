"""Make a rerun of A and one of B at the same time, where the machine has room for both."""

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from twinrun.common.cores import available_cores, installed_memory
from twinrun.recording.trace import Trace

Result = TypeVar("Result")
_GROWTH = 6  # times its own memory: the most that a run takes with shadows


def has_room_for_both(traces: Iterable[Trace]) -> bool:
    """An accelerator's free memory is not known, and two jobs of several ranks would ask for the same port."""
    kilobytes = 0
    for trace in traces:
        is_plain = trace.ranks == 1 and trace.ending.environment.get("device", "cpu") == "cpu"
        if not (is_plain and trace.ending.peak_kilobytes):
            return False
        kilobytes += trace.ending.peak_kilobytes
    return available_cores() > 1 and _GROWTH * 1024 * kilobytes < installed_memory()


def side_by_side(work: Callable[[str], Result], cancel: threading.Event) -> tuple[Result, Result]:
    """Call `work` for "A" and for "B". Ctrl-C reaches only this thread, so it sets `cancel` for the other."""
    with ThreadPoolExecutor(1) as pool:
        of_a = pool.submit(work, "A")
        try:
            of_b = work("B")
            return of_a.result(), of_b
        except BaseException as error:
            if not isinstance(error, Exception):
                cancel.set()
            raise
