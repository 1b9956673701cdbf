"""Share work among this machine's cores."""

import os
import sys
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from itertools import chain, islice
from typing import TypeVar

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_MOST_THREADS = 8  # more only queue for the GIL


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def in_threads(work: Callable[[_Item], _Result], items: Iterable[_Item]) -> list[_Result]:
    """Map work that releases the GIL. Unlike Executor.map, take items only as they are needed, as they may be large."""
    rest, threads = iter(items), min(available_cores(), _MOST_THREADS)
    first = list(islice(rest, 2))
    if len(first) < 2 or threads == 1:
        return list(map(work, chain(first, rest)))
    futures: list[Future[_Result]] = []
    with ThreadPoolExecutor(threads) as pool:
        for item in chain(first, rest):
            futures.append(pool.submit(copy_context().run, work, item))  # the context holds np.errstate
            if len(futures) > 2 * threads:
                futures[-2 * threads - 1].result()
    return [future.result() for future in futures]
