"""The work of `twinrun train`: one run, or the jobs of a sweep."""

import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from twinrun.cli.options import say
from twinrun.common.streams import ignore_broken_pipes
from twinrun.errors import TwinrunError
from twinrun.tables.table import Table
from twinrun.training.config.single import RunPlan, run_single
from twinrun.training.config.sweep import Sweep, prepare_folder, run_sweep
from twinrun.training.config.sweep_plan import SweepPlan
from twinrun.training.config.sweep_report import describe_sweep, save_sweep
from twinrun.training.config.sweep_resume import code_in_hydra, sets_launcher
from twinrun.training.report import describe_table, summarise_run
from twinrun.training.runs import RunListener
from twinrun.training.trust import custom_code


def train_one(plan: RunPlan) -> int:
    folders: list[Path] = []
    needs_trust = plan.request.trust or bool(custom_code(plan.request.settings))
    with _advice_if_interrupted(folders, ["trust=true"] * needs_trust):
        run = run_single(plan, RunListener(True, _print_table, folders.append))
    print(summarise_run(run))
    if run.result.status != "completed":
        kept = f" The best checkpoint is kept in {run.folder}." if run.result.best else ""
        raise TwinrunError(f"{run.result.reason}{kept}")
    return 0


def train_sweep(plan: SweepPlan) -> int:
    def report(sweep: Sweep) -> None:
        save_sweep(sweep)
        print(describe_sweep(sweep))

    folder = prepare_folder(plan)
    listener = RunListener(sys.stderr.isatty(), _print_table, on_job=_announce)
    needs_trust = any(custom_code(job.settings) for job in plan.jobs) or bool(code_in_hydra(plan.jobs[0].hydra))
    overrides = [*filter(sets_launcher, plan.overrides), *["trust=true"] * needs_trust]
    with _advice_if_interrupted([folder] * plan.is_grid, overrides):
        sweep = run_sweep(plan, folder, listener, report)
    return 0 if all(run.result.status in ("completed", "skipped") for run in sweep.runs) else 2


@contextmanager
def _advice_if_interrupted(folders: list[Path], overrides: list[str]) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        if folders and not isinstance(error, Exception):
            command = shlex.join(["twinrun", "train", f"resume={folders[0]}", *overrides])
            print(f"Interrupted. To continue: {command}", file=sys.stderr)
        raise


def _announce(number: int, text: str) -> None:
    ignore_broken_pipes()  # a launcher may run the job in another process
    say(f"job {number}: {text}")


def _print_table(table: Table) -> None:
    if table.scaled:  # iris is taken as it is, with nothing to decide
        print(describe_table(table), flush=True)
