"""python -m benchmarks.seeds [FILE TARGET]: the engines against their peers, per run and per core. Linux only.

Times are end to end: splits, initial weights, shuffles, training and each epoch's evaluation.
"""

import argparse
import importlib.util
import os
import time
from functools import partial
from itertools import count
from pathlib import Path

import torch

from benchmarks import peers
from benchmarks.measure import ROOT, medians, peak_megabytes, python, scratch_folder, seconds, show
from benchmarks.settings import read_settings
from twinrun.common.files import make_folder
from twinrun.comparing.blocks import Worker
from twinrun.comparing.design import StudyOptions, plan_settings
from twinrun.comparing.parallel import run_seeds
from twinrun.comparing.plan import Arm
from twinrun.comparing.store import StudyFolder
from twinrun.settings import Settings
from twinrun.tables.sizes import count_weights, layer_sizes
from twinrun.tables.sources import TableCache
from twinrun.tables.table import Table

numbers, tables = count(), TableCache()
COMMAND = ["compare", "data.shuffle=false,true", "--seeds"]
on_one_core = partial(medians, clock=time.process_time)


def ours(engine: str, table: Table, settings: Settings, seeds: int, threads: int = 1) -> None:
    plan = plan_settings([Arm("only", settings)], StudyOptions(seeds, engine), tables)
    folder = make_folder(Path(str(next(numbers))))
    StudyFolder(folder).write_plan(plan)
    run_seeds(Worker(plan, folder, tables), plan.seeds, threads, lambda done: None)


def side_by_side(title: str, overrides: list[str], sizes: tuple[int, int]) -> None:
    """Each peer gets the better of two numbers of seeds at a time."""
    settings = read_settings(overrides)
    table = tables.of(settings)
    methods = {
        "plain PyTorch loop": (peers.plain_loop, [1]),
        "torch.func.vmap": (peers.torch_vmap, sizes),
        "batched engine": (partial(ours, "batched"), sizes),
        "auto": (partial(ours, "auto"), [4 * sizes[1]]),
    }
    if importlib.util.find_spec("jax"):
        methods["JAX"] = (peers.Jax(settings), (16, 64))
    works = {}
    for name, (train, counts) in methods.items():
        for seeds in counts:
            train(table, settings.changed({"trainer.max_epochs": 1}), seeds)  # JAX compiles its own epochs here
            works[name, seeds] = partial(train, table, settings, seeds)
    times = dict(zip(works, on_one_core(*works.values()), strict=True))
    per_run = {name: min(1000 * times[name, seeds] / seeds for seeds in own) for name, (_, own) in methods.items()}
    auto = per_run.pop("auto")
    for name, milliseconds in per_run.items():
        show(f"{title}: {name} / auto", milliseconds, auto, "ms")


def share_of_peak(overrides: list[str]) -> None:
    """A training row costs three multiply-adds a weight, and a validation row one. Nothing else counts as work."""
    settings = read_settings([*overrides, "model.hidden=[256,256]", "data.batch_size=32", "trainer.max_epochs=10"])
    table, matrix, products = tables.of(settings), torch.randn(1024, 1024), 50
    rows = table.rows + 2 * tables.training_rows(settings)
    work = 16 * settings.trainer.max_epochs * rows * count_weights(layer_sizes(settings, table))
    kernel, product = on_one_core(
        partial(ours, "auto", table, settings, 16), lambda: [matrix.mm(matrix).sum() for _ in range(products)]
    )
    show("[256,256], batch 32: auto / torch.mm", 2e-9 * work / kernel, 2e-9 * products * 1024**3 / product, "GFLOP/s")


def crossover() -> None:
    """Where `auto` should leave the kernel."""
    for width in (256, 512):
        settings = Settings().changed({"model.hidden": [width, width], "trainer.max_epochs": 10, "data.batch_size": 32})
        runs = (partial(ours, engine, tables.of(settings), settings, 16) for engine in ("kernel", "batched"))
        show(f"[{width},{width}], batch 32: kernel / batched", *on_one_core(*runs))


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


def two_cores() -> None:
    default = partial(ours, "auto", tables.of(Settings()), Settings())
    default(16)
    show("default: one core / two", *medians(lambda: default(4096), lambda: default(4096, 2), repeats=7))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", type=lambda text: Path(text).resolve())
    parser.add_argument("target", nargs="?")
    parser.add_argument("--one-core", action="store_true", help="leave out what needs an idle machine")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    with scratch_folder():
        if not arguments.one_core:
            two_cores()
            whole_command()
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})  # JAX takes every core that it may
        side_by_side("default", [], (256, 1024))
        side_by_side("[128,128], 10 epochs", ["model.hidden=[128,128]", "trainer.max_epochs=10"], (16, 64))
        crossover()
        if arguments.file:
            table = ["data=table", f"data.path={arguments.file}", f"data.target={arguments.target}"]
            small = ["model.hidden=[50]", "optimizer.lr=0.01", "trainer.max_epochs=40"]
            side_by_side("the table, 50 units", [*table, *small], (64, 128))
            share_of_peak(table)
