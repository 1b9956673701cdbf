"""The public API: `twinrun.train`, `sweep`, `predict`, `diff`, `record`, `compare` and `tune`.

Trouble raises TwinrunError. Each function imports what it needs when called, so none pays for another's libraries.
"""

from __future__ import annotations

import os
import shlex
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from twinrun.errors import TwinrunError

if TYPE_CHECKING:
    from pandas import DataFrame

    from twinrun.blaming.findings import Blame
    from twinrun.config.app import App
    from twinrun.config.sweep import Sweep
    from twinrun.diagnosis.findings import Diagnosis
    from twinrun.diagnosis.pair import Pair
    from twinrun.diagnosis.sources import Source
    from twinrun.settings import Settings
    from twinrun.study.blocks import Tables
    from twinrun.study.design import StudyOptions
    from twinrun.study.plan import Plan
    from twinrun.study.shards import Cluster
    from twinrun.study.summary import Study
    from twinrun.trace.options import Options
    from twinrun.training.predict import Predictions
    from twinrun.training.runs import Run
    from twinrun.tuning.result import Tuning

StrPath = str | os.PathLike[str]


def train(
    *overrides: str,
    data: DataFrame | None = None,
    out: StrPath | None = None,
    progress: bool = False,
    config_dir: StrPath | None = None,
    config_name: str = "config",
) -> Run:
    """Train one model, with overrides as on the command line: train("data.target=rent", data=frame).

    A run that diverges is returned, with `result.status == "failed"`.
    """
    from twinrun.config.command import plan_command
    from twinrun.config.single import RunPlan, run_single
    from twinrun.training.runs import RunListener

    with _table_overrides(data, overrides) as texts, _single_precision():
        plan = plan_command(_app(config_dir, config_name), [*texts, *_folder_override("hydra.run.dir", out)], False)
        if not isinstance(plan, RunPlan):
            raise TwinrunError("These settings make a sweep. Run it with twinrun.sweep.")
        return run_single(plan, RunListener(show_bar=progress))


def sweep(
    *overrides: str,
    data: DataFrame | None = None,
    out: StrPath | None = None,
    progress: bool = False,
    config_dir: StrPath | None = None,
    config_name: str = "config",
) -> Sweep:
    """Run a sweep, as `twinrun train -m` does: sweep("optimizer.lr=0.001,0.01"). A failed job raises no error."""
    from twinrun.config.command import plan_command
    from twinrun.config.grid import SweepPlan
    from twinrun.config.sweep import claim_folder, run_sweep
    from twinrun.report.sweep import save_sweep
    from twinrun.training.runs import RunListener

    with _table_overrides(data, overrides) as texts, _single_precision():
        plan = plan_command(_app(config_dir, config_name), [*texts, *_folder_override("hydra.sweep.dir", out)], True)
        assert isinstance(plan, SweepPlan)
        return run_sweep(plan, claim_folder(plan), RunListener(show_bar=progress), save_sweep)


def predict(
    run: Run | StrPath, file: DataFrame | StrPath, *overrides: str, keep: Sequence[str] = (), trust: bool = False
) -> Predictions:
    """Apply a run's best weights, or a search's ensemble, to a file or a DataFrame.

    Overrides such as "data.decimal=comma" say how to read it.
    `keep` names columns, such as ids, to copy into the result.
    """
    from pandas import DataFrame

    from twinrun.config.compose import read_values
    from twinrun.config.request import is_trusted
    from twinrun.training.predict import predict_table

    folder, *texts = _texts([run, *overrides])
    source, reading = file if isinstance(file, DataFrame) else Path(*_texts([file])), read_values(texts)
    trust = is_trusted(reading.pop("trust", trust))
    with _single_precision():
        return predict_table(Path(folder), source, reading, [keep] if isinstance(keep, str) else keep, trust)


def diff(
    a: Run | StrPath,
    b: Run | StrPath | None = None,
    *,
    rev: str | None = None,
    out: StrPath | None = None,
    max_steps: int | None = None,
    timeout: float | None = None,
    trust: bool = False,
    say: Callable[[str], None] | None = None,
) -> Diagnosis:
    """Say why two runs differ. Each is a script, a notebook, a command, a run folder or a trace.

    With rev="OLD[..NEW]", the runs are one command at two git revisions. With neither that nor `b`, they are `a` and
    its own rerun. `say` is told of progress.
    """
    from twinrun.checkout.scratch import scratch_copy
    from twinrun.checkout.variant import VariantSource, at_revisions
    from twinrun.diagnosis.investigate import claimed
    from twinrun.diagnosis.sources import parse_source
    from twinrun.files import exclusive, output_folder
    from twinrun.report.saving import save_diff

    if b is not None and rev is not None:
        raise TwinrunError("Give two sides, or one script or command with --rev.")
    limits, texts = _limits(max_steps, timeout), _texts([a] if b is None else [a, b])
    variants = at_revisions(texts[0], rev) if rev else ()
    sides: list[Source] = [] if rev else [parse_source(text, trust) for text in texts]
    if len(sides) == 1 and not sides[0].command:
        raise TwinrunError(f"{texts[0]} is a trace, which cannot be run again. Give its script, or a second side.")
    with exclusive(folder := output_folder(out, "diff")), claimed(folder), ExitStack() as copies:
        if variants:
            scratch = copies.enter_context(scratch_copy(variants[0].roots, folder))
            sides = [VariantSource(variant, scratch) for variant in variants]
        diagnosis, pair = _diagnose(sides[0], next(iter(sides[1:]), None), folder, limits, say or (lambda text: None))
        if rev and diagnosis.next_step:
            diagnosis = replace(diagnosis, next_step=shlex.join(["twinrun", "compare", *texts, "--rev", rev]))
        if len(sides) == 2:
            diagnosis = _with_advice_to_blame(diagnosis, [*texts, *(["--rev", rev] if rev else [])])
        save_diff(diagnosis, pair)
    return diagnosis


def record(folder: StrPath) -> AbstractContextManager[None]:
    """Record the training in a `with` block into a new or empty folder. That is then a trace, which `diff` accepts."""
    from twinrun.trace.in_process import recording

    return recording(Path(folder))


def blame(
    a: StrPath,
    b: StrPath | None = None,
    *,
    rev: str | None = None,
    out: StrPath | None = None,
    max_steps: int | None = None,
    timeout: float | None = None,
    seeds: int | None = None,
    metric: str | None = None,
    higher_is_better: bool = False,
    say: Callable[[str], None] | None = None,
) -> Blame:
    """Prove which changes alter training: between two scripts or commands, or for one at rev="OLD[..NEW]"."""
    from twinrun.blaming.inquiry import inquire
    from twinrun.checkout.variant import at_revisions, of_commands
    from twinrun.files import exclusive, output_folder
    from twinrun.report.saving import save_blame
    from twinrun.study.design import StudyOptions, plan_scripts

    if (b is None) == (rev is None):
        raise TwinrunError("Give two scripts or commands, or one with --rev, as in: twinrun blame train.py --rev main")
    if (metric or higher_is_better) and not seeds:
        raise TwinrunError("--metric is for the culprits' effects. Add --seeds 20.")
    limits, study = _limits(max_steps, timeout), StudyOptions(seeds, metric=metric, higher_is_better=higher_is_better)
    plan_scripts([], [], study)  # so that a slip in the pattern shows now, and not after the trials
    texts = _texts([a] if b is None else [a, b])
    sides = at_revisions(texts[0], rev) if rev else of_commands(*texts)

    def diagnose(a: Source, b: Source, folder: Path, limits: Options) -> Diagnosis:
        return _diagnose(a, b, folder, limits, lambda text: None)[0]

    with exclusive(folder := output_folder(out, "blame")):
        save_blame(found := inquire(*sides, folder, limits, study, diagnose, say))
    return found


def compare(
    *arguments: Run | StrPath,
    seeds: int | None = None,
    score: Literal["final", "best", "test"] | None = None,
    margin: float | None = None,
    engine: Literal["auto", "kernel", "batched", "lightning"] = "auto",
    threads: int | None = None,
    metric: str | None = None,
    higher_is_better: bool = False,
    out: StrPath | None = None,
    resume: StrPath | None = None,
    launcher: Literal["local", "slurm", "submitit_local"] = "local",
    shards: int | None = None,
    submitit: Mapping[str, Any] | None = None,
    config_dir: StrPath | None = None,
    config_name: str = "config",
    rev: str | None = None,
    trust: bool = False,
    say: Callable[[str], None] | None = None,
) -> Study:
    """Say whether a change matters: compare("data.shuffle=false,true"), or two runs, scripts or commands."""
    from twinrun.checkout.variant import at_revisions
    from twinrun.files import output_folder
    from twinrun.report.saving import save_study
    from twinrun.study.blocks import Tables
    from twinrun.study.conduct import conduct
    from twinrun.study.design import StudyOptions, plan_to_resume
    from twinrun.study.shards import Cluster
    from twinrun.study.store import StudyFolder
    from twinrun.study.variants import compare_variants

    cluster = Cluster.of(launcher, shards, submitit, threads)
    if engine == "auto" and out and StudyFolder(Path(out)).began_with_lightning:
        engine = "lightning"
    options, tables = StudyOptions(seeds, engine, score, margin, metric, higher_is_better, trust), Tables()
    if resume is not None and (arguments or out or rev):
        raise TwinrunError("--resume takes the arms and the folder from the stored study. Remove the others.")
    if rev:
        if len(arguments) != 1:
            raise TwinrunError("--rev takes one script or quoted command, as in: twinrun compare train.py --rev main")
        variants = {variant.command.text: variant for variant in at_revisions(_texts(arguments)[0], rev)}
        folder = output_folder(out, "compare")
        study, scores = compare_variants(variants, options, folder, folder, say, threads, cluster)
    else:
        if resume is None:
            plan = _plan(_app(config_dir, config_name), _texts(arguments), options, tables, say)
        else:
            plan, out = plan_to_resume(Path(resume), options, tables), resume
        _require_devices([arm.settings for arm in plan.arms if arm.settings], cluster)
        with _single_precision():
            study, scores = conduct(plan, output_folder(out, "compare"), tables, threads, cluster, say)
    save_study(study, scores)
    return study


def tune(
    *overrides: str,
    data: DataFrame | None = None,
    seconds: float | None = None,
    trials: int | None = None,
    threads: int | None = None,
    out: StrPath | None = None,
    resume: StrPath | None = None,
    launcher: Literal["local", "slurm", "submitit_local"] = "local",
    shards: int | None = None,
    submitit: Mapping[str, Any] | None = None,
    config_dir: StrPath | None = None,
    config_name: str = "config",
    trust: bool = False,
    say: Callable[[str], None] | None = None,
) -> Tuning:
    """Search for settings, and save an ensemble of the winner: tune("data.target=rent", data=frame, seconds=30)."""
    began = time.time()
    from twinrun.cores import available_cores
    from twinrun.files import output_folder
    from twinrun.report.run import describe_table
    from twinrun.report.saving import save_tuning
    from twinrun.study.shards import Cluster
    from twinrun.tuning.conduct import conduct
    from twinrun.tuning.design import check_limit, plan_search, plan_to_resume

    check_limit(seconds, trials)
    cluster = Cluster.of(launcher, shards, submitit, threads)
    threads = threads or (1 if cluster else available_cores())
    with _table_overrides(data, overrides) as texts, _single_precision():
        if resume is None:
            search, space, table = plan_search(_app(config_dir, config_name), texts, seconds, trials)
        elif texts or out or config_dir or config_name != "config":
            raise TwinrunError("--resume takes the settings and the folder from the stored search. Remove the others.")
        else:
            (search, space, table), out = plan_to_resume(Path(resume), seconds, trials, trust), resume
        _require_devices([search.start], cluster)
        if say and table.scaled:
            say(describe_table(table))
        tuning = conduct(search, space, table, output_folder(out, "tune"), threads, cluster, began, say)
    save_tuning(tuning)
    return tuning


def _texts(arguments: Sequence[Run | StrPath]) -> list[str]:
    for argument in arguments:
        if not isinstance(argument, str | os.PathLike):
            raise TwinrunError(
                f'A {type(argument).__name__} is no path or setting. Give each setting as one string, as in "seed=1", '
                "and a DataFrame as data=frame."
            )
    return [os.fspath(argument) for argument in arguments]


def _diagnose(
    a: Source, b: Source | None, folder: Path, limits: Options, say: Callable[[str], None]
) -> tuple[Diagnosis, Pair]:
    from twinrun.diagnosis.investigate import investigate
    from twinrun.report.answer import answer

    found = investigate(a, b, folder, limits, say)
    return answer(found), found.pair


def _with_advice_to_blame(diagnosis: Diagnosis, arguments: list[str]) -> Diagnosis:
    """Blame needs commands, where diff also takes folders."""
    if all(cause.kind != "unexplained" for cause in diagnosis.causes) or any(map(os.path.isdir, arguments[:2])):
        return diagnosis
    advice = f"To find the line by experiment: {shlex.join(['twinrun', 'blame', *arguments])}"
    return replace(diagnosis, notes=[*diagnosis.notes, advice])


def _limits(max_steps: int | None, timeout: float | None) -> Options:
    from twinrun.trace.options import Options

    if (max_steps is not None and max_steps < 1) or (timeout is not None and not timeout > 0):
        raise TwinrunError("max_steps and timeout must be above 0, or None for no limit.")
    return Options(max_steps, timeout)


def _require_devices(runs: Sequence[Settings], cluster: Cluster | None) -> None:
    """On a cluster, each job looks for its device where it runs."""
    from twinrun.training.devices import choose_device

    for settings in () if cluster else runs:
        choose_device(settings.trainer)


def _app(config_dir: StrPath | None, config_name: str) -> App:
    from twinrun.config.app import App

    return App(None if config_dir is None else Path(config_dir), config_name)


def _folder_override(key: str, folder: StrPath | None) -> list[str]:
    from twinrun.config.overrides import literal

    return [] if folder is None else [f"{key}={literal(os.fspath(folder))}"]


@contextmanager
def _table_overrides(frame: DataFrame | None, overrides: Sequence[str]) -> Iterator[list[str]]:
    """Yield the overrides, after those that make a DataFrame the table. A run or a sweep copies its file."""
    texts = _texts(overrides)
    if frame is None:
        yield texts
        return
    from pandas import DataFrame

    from twinrun.config.overrides import key_of, literal
    from twinrun.data.frames import store_frame
    from twinrun.data.sources import STORED_FRAME

    if not isinstance(frame, DataFrame):
        raise TwinrunError(f"data takes a DataFrame, not a {type(frame).__name__}. For a file, give data.path=FILE.")
    keys = set(map(key_of, texts))
    if "data.path" in keys:
        raise TwinrunError("There are two tables: the DataFrame and data.path. Remove one.")
    with tempfile.TemporaryDirectory() as folder:
        store_frame(frame, path := Path(folder, STORED_FRAME))
        yield [*["data=table"] * ("data" not in keys), f"data.path={literal(str(path))}", *texts]


@contextmanager
def _single_precision() -> Iterator[None]:
    """A caller may have changed torch's default type. One who has not imported torch need not wait for it here."""
    torch = sys.modules.get("torch")
    if torch is None:
        yield
        return
    before = torch.get_default_dtype()
    torch.set_default_dtype(torch.float32)
    try:
        yield
    finally:
        torch.set_default_dtype(before)


def _plan(
    app: App, texts: Sequence[str], options: StudyOptions, tables: Tables, say: Callable[[str], None] | None
) -> Plan:
    from twinrun.config.overrides import is_override
    from twinrun.study.design import plan_pair, plan_settings
    from twinrun.study.plan import Arm

    if len(texts) == 2 and not any(map(is_override, texts)):
        return plan_pair(texts[0], texts[1], options, tables)
    if not texts or not all(map(is_override, texts)):
        raise TwinrunError(
            "Give either settings, as in `twinrun compare data.shuffle=false,true`, or two run folders, "
            "scripts or quoted commands."
        )
    from twinrun.config.compose import Composer
    from twinrun.config.grid import plan_arms
    from twinrun.report.run import describe_table

    jobs = plan_arms(Composer(app), texts)
    if say and (table := tables.of(jobs[0].settings)).scaled:
        say(describe_table(table))
    return plan_settings([Arm(job.name, job.settings) for job in jobs], options, tables)
