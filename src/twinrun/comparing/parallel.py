"""Run a study's missing seeds on this machine's cores."""

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cache, partial
from itertools import islice
from pathlib import Path
from typing import TypeVar

from joblib.externals.loky import ProcessPoolExecutor

from twinrun.comparing.blocks import Worker
from twinrun.comparing.memory import GROUP
from twinrun.comparing.plan import Engine
from twinrun.comparing.store import Scores, StudyFolder

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_WORTH_PROCESSES = 10_000  # updates; below this, importing Lightning again takes longer than it saves


def run_seeds(worker: Worker, seeds: Sequence[int], threads: int, on_done: Callable[[int], object]) -> None:
    folder, threads = StudyFolder(worker.folder), 1 if worker.plan.on_gpu else threads
    # Whole groups of lanes, and at least one block for each thread.
    size = min(worker.block_size, GROUP * max(1, math.ceil(len(seeds) / (threads * GROUP))))
    blocks = (seeds[start : start + size] for start in range(0, len(seeds), size))

    def keep(scores: Scores) -> None:
        folder.save(scores)
        on_done(len(scores.seeds))

    engine = worker.plan.engine
    if engine == "lightning" and threads > 1 and _worth_processes(worker, len(seeds)):
        run_each(partial(_score_in_process, worker.folder.absolute()), blocks, engine, threads, keep, worker.stop)
    else:
        run_each(worker.score, blocks, engine, 1 if engine == "lightning" else threads, keep, worker.stop)


def run_each(
    work: Callable[[_Item], _Result],
    items: Iterator[_Item],
    engine: Engine,
    threads: int,
    on_done: Callable[[_Result], object],
    stop: Callable[[], None],
) -> None:
    """Do an engine's work on several cores. After an error or a signal, `stop` ends what is under way."""
    if engine == "lightning" and threads == 1:
        for item in items:
            on_done(work(item))
        return
    with _executor(engine, threads, stop) as pool:
        running: set[Future[_Result]] = set()
        while running := running | {pool.submit(work, item) for item in islice(items, 2 * threads - len(running))}:
            done, running = wait(running, return_when=FIRST_COMPLETED)
            for future in done:
                on_done(future.result())


@contextmanager
def _executor(engine: Engine, threads: int, stop: Callable[[], None]) -> Iterator[Executor]:
    """Threads do where the work releases the GIL or is a child process. Lightning needs processes."""
    if engine == "lightning":
        processes = ProcessPoolExecutor(threads, env={"OMP_NUM_THREADS": "1"})
        try:
            yield processes
        finally:
            processes.shutdown(kill_workers=True)
        return
    with _one_torch_thread(engine == "batched"), ThreadPoolExecutor(threads) as pool:
        try:
            yield pool
        except BaseException:
            stop()
            pool.shutdown(cancel_futures=True)
            raise


@contextmanager
def _one_torch_thread(needed: bool) -> Iterator[None]:
    """Each block gets one thread. Threads within a block would make the last bits depend on their number."""
    if not needed:
        yield
        return
    import torch

    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def _worth_processes(worker: Worker, seeds: int) -> bool:
    if any(settings.trainer.distributed or settings.trainer.accelerator != "cpu" for settings, _ in worker.arms):
        return False
    return seeds * sum(s.updates(int(table.rows * s.data.train_size)) for s, table in worker.arms) > _WORTH_PROCESSES


@cache
def _worker_for(path: Path) -> Worker:
    return Worker(StudyFolder(path).read_plan(), path)


def _score_in_process(path: Path, seeds: Sequence[int]) -> Scores:
    return _worker_for(path).score(seeds)
