"""`twinrun.compare`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from twinrun.common.arguments import StrPath, as_texts
from twinrun.errors import TwinrunError
from twinrun.training.arguments import hydra_app, single_precision

if TYPE_CHECKING:
    from twinrun.comparing.design import StudyOptions
    from twinrun.comparing.plan import Plan
    from twinrun.comparing.shards import Cluster
    from twinrun.comparing.summary import Study
    from twinrun.settings import Settings
    from twinrun.tables.sources import TableCache
    from twinrun.training.config.app import App
    from twinrun.training.runs import Run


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
    python: StrPath | None = None,
    trust: bool = False,
    sandbox: bool = True,
    network: bool = False,
    say: Callable[[str], None] | None = None,
) -> Study:
    """Say whether a change matters: compare("data.shuffle=false,true"), or two runs, scripts or commands."""
    from twinrun.checkout.variant import at_revisions
    from twinrun.common.files import output_folder
    from twinrun.comparing.design import StudyOptions, plan_to_resume
    from twinrun.comparing.engines.scripts import Scripts
    from twinrun.comparing.page import save_study
    from twinrun.comparing.shards import Cluster
    from twinrun.comparing.store import StudyFolder
    from twinrun.comparing.study import run_study
    from twinrun.comparing.variants import compare_variants
    from twinrun.isolation.runs import Protection
    from twinrun.recording.command import find_python
    from twinrun.tables.sources import TableCache

    cluster = Cluster.of(launcher, shards, submitit, threads)
    if engine == "auto" and out and StudyFolder(Path(out)).began_with_lightning:
        engine = "lightning"
    python, tables = find_python(python), TableCache()
    protection = Protection(sandbox=sandbox, network=network)
    options = StudyOptions(seeds, engine, score, margin, metric, higher_is_better, trust, python, protection)
    if resume is not None and (arguments or out or rev is not None):
        raise TwinrunError("--resume takes the arms and the folder from the stored study. Remove the others.")
    if rev is not None:
        if len(arguments) != 1:
            raise TwinrunError("--rev takes one script or quoted command, as in: twinrun compare train.py --rev main")
        variants = {variant.command.text: variant for variant in at_revisions(as_texts(arguments)[0], rev, python)}
        folder = output_folder(out, "compare")
        study, scores = compare_variants(variants, options, folder, folder, say, threads, cluster)
    else:
        if resume is None:
            plan = _plan(hydra_app(config_dir, config_name), as_texts(arguments), options, tables, say)
        else:
            plan, out = plan_to_resume(Path(resume), options, tables), resume
        require_devices([arm.settings for arm in plan.arms if arm.settings], cluster)
        texts = [arm.command or "" for arm in plan.arms] if resume else as_texts(arguments)
        scripts = Scripts.parse(texts if plan.engine == "scripts" else (), plan.python, protection)
        with single_precision():
            study, scores = run_study(plan, output_folder(out, "compare"), tables, threads, cluster, say, scripts)
    save_study(study, scores)
    return study


def require_devices(runs: Sequence[Settings], cluster: Cluster | None) -> None:
    """On a cluster, each job looks for its device where it runs."""
    from twinrun.training.devices import choose_device

    for settings in () if cluster else runs:
        choose_device(settings.trainer)


def _plan(
    app: App, texts: Sequence[str], options: StudyOptions, tables: TableCache, say: Callable[[str], None] | None
) -> Plan:
    from twinrun.comparing.design import plan_pair, plan_settings
    from twinrun.comparing.plan import Arm
    from twinrun.training.config.overrides import is_override

    if len(texts) == 2 and not any(map(is_override, texts)):
        return plan_pair(texts[0], texts[1], options, tables)
    if not texts or not all(map(is_override, texts)):
        raise TwinrunError(
            "Give either settings, as in `twinrun compare data.shuffle=false,true`, or two run folders, "
            "scripts or quoted commands."
        )
    from twinrun.training.config.compose import Composer
    from twinrun.training.config.sweep_plan import plan_arms
    from twinrun.training.report import describe_table

    jobs = plan_arms(Composer(app), texts)
    if say and (table := tables.of(jobs[0].settings)).scaled:
        say(describe_table(table))
    return plan_settings([Arm(job.name, job.settings) for job in jobs], options, tables)
