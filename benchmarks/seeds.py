"""python -m benchmarks.seeds [FILE TARGET]: the engines against their peers, per run and per core. Linux only.

Times are end to end: splits, initial weights, shuffles, training and each epoch's evaluation.
"""

import importlib.util
import os
import sys
from collections.abc import Callable
from functools import partial
from itertools import count
from pathlib import Path

import torch

from benchmarks import peers
from benchmarks.measure import ROOT, medians, peak_megabytes, python, scratch_folder, seconds, show
from twinrun.config.compose import read_settings
from twinrun.data.table import Table
from twinrun.files import make_folder
from twinrun.settings import Settings
from twinrun.study.blocks import Tables, Worker
from twinrun.study.design import StudyOptions, plan_settings
from twinrun.study.plan import Arm
from twinrun.study.running import run_seeds
from twinrun.study.store import StudyFolder

numbers, tables = count(), Tables()
COMMAND = ["compare", "data.shuffle=false,true", "--seeds"]


def ours(engine: str, table: Table, settings: Settings, seeds: int, threads: int = 1) -> None:
    plan = plan_settings([Arm("only", settings)], StudyOptions(seeds, engine), tables)
    folder = make_folder(Path(str(next(numbers))))
    StudyFolder(folder).write_plan(plan)
    run_seeds(Worker(plan, folder, tables), plan.seeds, threads, lambda done: None)


def side_by_side(title: str, overrides: list[str], sizes: tuple[int, int]) -> None:
    """Each peer gets the better of two numbers of seeds at a time."""
    settings = read_settings(overrides)
    table = tables.of(settings)

    def per_run(train: Callable[[Table, Settings, int], None], seeds: int, warm_up: bool = False) -> float:
        train(table, settings if warm_up else settings.changed({"trainer.max_epochs": 1}), seeds)
        return 1000 * seconds(lambda: train(table, settings, seeds)) / seeds

    times = {
        "plain PyTorch loop": per_run(peers.plain_loop, 2),
        "torch.func.vmap": min(per_run(peers.torch_vmap, seeds) for seeds in sizes),
        "batched engine": min(per_run(partial(ours, "batched"), seeds) for seeds in sizes),
    }
    if importlib.util.find_spec("jax"):
        times["JAX"] = min(per_run(peers.Jax(settings), seeds, warm_up=True) for seeds in (16, 64))
    auto = per_run(partial(ours, "auto"), 4 * sizes[1])
    for name, milliseconds in times.items():
        show(f"{title}: {name} / auto", milliseconds, auto, "ms")


def crossover() -> None:
    """Where `auto` should leave the kernel."""
    for width in (256, 512):
        settings = Settings().changed({"model.hidden": [width, width], "trainer.max_epochs": 10, "data.batch_size": 32})
        runs = (partial(ours, engine, tables.of(settings), settings, 16) for engine in ("kernel", "batched"))
        show(f"[{width},{width}], batch 32: kernel / batched", *medians(*runs))


def whole_command() -> None:
    os.environ["NUMBA_CACHE_DIR"] = str(Path("cache").absolute())
    first = seconds(lambda: python("-m", "twinrun", *COMMAND, 1000))
    later, script = medians(
        lambda: python("-m", "twinrun", *COMMAND, 1000), lambda: python(ROOT / "benchmarks/plain_script.py")
    )
    show("the 1,000-seed command / one plain script", later, script)
    show("the same, when it first compiles / later", first, later)
    show("the same with 2 seeds (imports, plot) / 1,000", seconds(lambda: python("-m", "twinrun", *COMMAND, 2)), later)
    run = "from twinrun.cli.main import main; main({})"
    show(
        "peak memory, 100,000 / 1,000 seeds",
        *(peak_megabytes(run.format([*COMMAND, n])) for n in ("100000", "1000")),
        "MB",
    )


if __name__ == "__main__":
    table_file = [f"data.path={Path(sys.argv[1]).resolve()}", f"data.target={sys.argv[2]}"] if len(sys.argv) > 2 else []
    cores = os.sched_getaffinity(0)
    torch.set_num_threads(1)
    with scratch_folder():
        default = (tables.of(Settings()), Settings())
        ours("auto", *default, 16)
        show(
            "default: one core / two",
            *medians(lambda: ours("auto", *default, 4096), lambda: ours("auto", *default, 4096, 2), repeats=7),
        )
        whole_command()
        os.sched_setaffinity(0, {min(cores)})  # JAX takes every core that it may
        side_by_side("default", [], (256, 1024))
        side_by_side("[128,128], 10 epochs", ["model.hidden=[128,128]", "trainer.max_epochs=10"], (16, 64))
        crossover()
        if table_file:
            small = ["model.hidden=[50]", "optimizer.lr=0.01", "trainer.max_epochs=40"]
            side_by_side("the table, 50 units", ["data=table", *table_file, *small], (64, 256))
