"""The public API: `twinrun.train`, `predict`, `diff` and `compare`. Trouble raises TwinrunError.

Each function imports what it needs when it is called, so that none pays for another's libraries.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from twinrun.errors import TwinrunError

if TYPE_CHECKING:
    from twinrun.diagnosis.findings import Diagnosis
    from twinrun.study.blocks import Tables
    from twinrun.study.design import Wishes
    from twinrun.study.plan import Plan
    from twinrun.study.summary import Study
    from twinrun.training.predict import Predictions
    from twinrun.training.runs import Run

StrPath = str | os.PathLike[str]


def train(*overrides: str, out: StrPath | None = None, progress: bool = False) -> Run:
    """Train one model, with overrides as on the command line: train("data.shuffle=false").

    A run that diverges is returned, with `result.status == "failed"`.
    """
    from twinrun.config.compose import read_request
    from twinrun.training.runs import Audience

    request = read_request(_texts(overrides))
    if out is not None:
        request = replace(request, folder=Path(out), folder_chosen=True)
    with _single_precision():
        return request.run(Audience(show_bar=progress))


def predict(run: Run | StrPath, file: StrPath, *overrides: str) -> Predictions:
    """Apply a run's best weights to a table. Overrides such as "data.decimal=comma" say how to read it."""
    from twinrun.config.compose import read_values
    from twinrun.training.predict import predict_file

    folder, table, *settings = _texts([run, file, *overrides])
    with _single_precision():
        return predict_file(Path(folder), Path(table), read_values(settings))


def diff(
    a: Run | StrPath,
    b: Run | StrPath,
    *,
    out: StrPath | None = None,
    max_steps: int | None = None,
    timeout: float | None = None,
    say: Callable[[str], None] | None = None,
) -> Diagnosis:
    """Say why two runs differ. Each is a script, a command, a run folder or a trace. `say` is told of progress."""
    from twinrun.diagnosis.investigate import claimed, investigate
    from twinrun.diagnosis.sides import Side
    from twinrun.files import exclusive, output_folder
    from twinrun.trace.recording.session import Options

    if (max_steps is not None and max_steps < 1) or (timeout is not None and not timeout > 0):
        raise TwinrunError("max_steps and timeout must be above 0, or None for no limit.")
    sides = [Side.parse(text) for text in _texts([a, b])]
    folder, options = output_folder(out, "diff"), Options(max_steps, timeout)
    with exclusive(folder), claimed(folder):
        diagnosis, pair = investigate(sides[0], sides[1], folder, options, say or (lambda text: None))
        from twinrun.report.saving import save_diff

        save_diff(diagnosis, pair)
    return diagnosis


def compare(
    *arguments: Run | StrPath,
    seeds: int | None = None,
    score: Literal["final", "best"] | None = None,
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
    say: Callable[[str], None] | None = None,
) -> Study:
    """Say whether a change matters: compare("data.shuffle=false,true"), or two runs, scripts or commands."""
    from twinrun.files import output_folder
    from twinrun.report.saving import save_study
    from twinrun.study.blocks import Tables
    from twinrun.study.conduct import conduct
    from twinrun.study.design import Wishes, plan_to_resume
    from twinrun.study.shards import Cluster

    if launcher not in ("local", "slurm", "submitit_local"):
        raise TwinrunError(f"There is no launcher {launcher!r}. Choose local, slurm or submitit_local.")
    if launcher == "local" and (shards or submitit):
        raise TwinrunError("--shards and --submitit need --launcher slurm or --launcher submitit_local.")
    if any(count is not None and count < 1 for count in (threads, shards)):
        raise TwinrunError("threads and shards must be at least 1.")
    wishes, tables = Wishes(seeds, engine, score, margin, metric, higher_is_better), Tables()
    if resume is None:
        plan = _plan(_texts(arguments), wishes, tables, say)
    elif arguments or out:
        raise TwinrunError("--resume takes the arms and the folder from the stored study. Remove the others.")
    else:
        plan, out = plan_to_resume(Path(resume), wishes, tables), resume
    cluster = None if launcher == "local" else Cluster(launcher, shards or 4, submitit or {})
    with _single_precision():
        study, scores = conduct(plan, output_folder(out, "compare"), tables, threads, cluster, say)
    save_study(study, scores)
    return study


def _texts(arguments: Sequence[Run | StrPath]) -> list[str]:
    for argument in arguments:
        if not isinstance(argument, str | os.PathLike):
            raise TwinrunError(
                f'A {type(argument).__name__} is no path or setting. Give each setting as one string, as in "seed=1", '
                "and a table as the path of its file."
            )
    return [os.fspath(argument) for argument in arguments]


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


def _plan(texts: Sequence[str], wishes: Wishes, tables: Tables, say: Callable[[str], None] | None) -> Plan:
    from twinrun.config.overrides import is_override
    from twinrun.study.design import plan_pair, plan_settings
    from twinrun.study.plan import Arm

    if len(texts) == 2 and not any(map(is_override, texts)):
        return plan_pair(texts[0], texts[1], wishes, tables)
    if not texts or not all(map(is_override, texts)):
        raise TwinrunError(
            "Give either settings, as in `twinrun compare data.shuffle=false,true`, or two run folders, "
            "scripts or quoted commands."
        )
    from twinrun.config.sweep import plan_arms
    from twinrun.report.run import describe_table

    jobs = plan_arms(texts)
    if say and (table := tables.of(jobs[0].settings)).scaled:
        say(describe_table(table))
    return plan_settings([Arm(job.name, job.settings) for job in jobs], wishes, tables)
