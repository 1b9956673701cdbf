"""Check the arguments of `twinrun compare`, and make a Plan of them, before anything trains."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise, product
from pathlib import Path
from typing import Any, get_args

import numpy as np

from twinrun.common.redaction import redact
from twinrun.comparing.attribution import attribution_arms
from twinrun.comparing.engines.choice import choose_engine
from twinrun.comparing.engines.script_scores import compile_metric, names_a_gain
from twinrun.comparing.engines.scripts import is_run
from twinrun.comparing.migration import same_input
from twinrun.comparing.plan import Arm, Plan, Score
from twinrun.comparing.store import StudyFolder
from twinrun.errors import TwinrunError
from twinrun.isolation.runs import Protection
from twinrun.recording.command import SCRIPTS, Command
from twinrun.settings import MAX_SEED
from twinrun.tables.partition import partition_rows
from twinrun.tables.sources import TableCache
from twinrun.tables.split import make_split
from twinrun.training.consistency import open_run, reread_table
from twinrun.training.folder import RunFolder
from twinrun.training.result import HIGHER_IS_BETTER, METRICS
from twinrun.training.runs import check_run
from twinrun.training.trust import require_trust

MOST_SEEDS = 10_000_000


@dataclass(frozen=True)
class StudyOptions:
    seeds: int | None = None
    engine: str = "auto"
    score: Score | None = None
    margin: float | None = None
    metric: str | None = None
    higher_is_better: bool = False
    trust: bool = False
    python: str | None = None
    protection: Protection = field(default_factory=Protection)

    def __post_init__(self) -> None:
        if self.seeds is not None and not 2 <= self.seeds <= MOST_SEEDS:
            raise TwinrunError(
                f"--seeds {self.seeds} is not possible: an interval needs 2, and the limit is {MOST_SEEDS:,}."
            )
        if self.margin is not None and not 0 < self.margin < 1:
            raise TwinrunError(f"--margin {self.margin} is not possible. Give a fraction between 0 and 1: 0.05 is 5%.")
        if self.engine not in ("auto", "kernel", "batched", "lightning"):
            raise TwinrunError("The engine must be auto, kernel, batched or lightning.")
        if self.score not in (None, *get_args(Score)):
            raise TwinrunError("The score must be final, best or test.")


def plan_settings(arms: Sequence[Arm], options: StudyOptions, tables: TableCache, notes: Sequence[str] = ()) -> Plan:
    if options.python:
        raise TwinrunError("--python is for scripts; settings and run folders train under twinrun's own. Remove it.")
    loaded = [(arm.settings, tables.of(arm.settings)) for arm in arms if arm.settings]
    for settings, _ in loaded:
        tables.training_rows(settings)
        if settings.trainer.fast_dev_run:
            raise TwinrunError("trainer.fast_dev_run gives no score to compare. Remove it.")
    _check_score(options.score, arms)
    (first, table), *others = loaded
    if any(other.task != table.task for _, other in others):
        raise TwinrunError(
            "Some arms classify and others regress, so their scores cannot be compared. Set one data.task."
        )
    metric = options.metric or METRICS[table.task][0]
    if metric not in METRICS[table.task] or (options.higher_is_better and metric not in HIGHER_IS_BETTER):
        raise TwinrunError(
            "A pattern in --metric, and --higher-is-better, are for scripts. "
            f"Here --metric can be {' or '.join(METRICS[table.task])}."
        )
    engine = choose_engine(options.engine, loaded, metric)
    for settings, own in loaded if engine == "lightning" else ():
        check_run(settings, own, make_split(own, settings))
    count = options.seeds or (20 if engine == "lightning" else 200)
    if first.seed + count - 1 > MAX_SEED:
        raise TwinrunError(f"{count:,} seeds from seed={first.seed} pass the largest, {MAX_SEED}. Lower seed.")
    digests = tuple(table.digest for _, table in loaded)
    plan = Plan(
        tuple(arms),
        first.seed,
        count,
        engine,
        metric,
        metric in HIGHER_IS_BETTER,
        options.score or "final",
        options.margin,
        digests,
        notes=tuple(notes),
    )
    return _check_auc(plan, tables)


def plan_pair(a: str, b: str, options: StudyOptions, tables: TableCache) -> Plan:
    """Plan two run folders as an attribution, which also tries each differing setting alone; else as scripts."""
    folders = [Path(text) for text in (a, b) if Path(text[:255]).is_dir()]
    for path in folders:
        if (path / "trace.json").exists():
            raise TwinrunError(f"{path} is a trace, which cannot be run with other seeds. Give its script.")
    runs = [open_run(path, options.trust, "add --trust") for path in folders]
    stored = [reread_table(run, settings, tables.of)[0] for run, settings in runs]
    if len(runs) == 2:
        arms, notes = attribution_arms((a, b), stored[0], stored[1], tables)
        return replace(plan_settings(arms, options, tables, notes), attribution=True)

    digests = [_script_digest(text, options.python) for text in (a, b)]
    return plan_scripts([Arm(text, command=text) for text in map(redact, (a, b))], digests, options)


def plan_scripts(arms: Sequence[Arm], digests: Sequence[str], options: StudyOptions) -> Plan:
    _check_score(options.score, arms)
    if options.engine != "auto":
        raise TwinrunError("--engine is for settings and run folders; scripts run as they are. Remove it.")
    check_pattern(options)
    return Plan(
        tuple(arms),
        0,
        options.seeds or 20,
        "scripts",
        options.metric or "",
        options.higher_is_better or names_a_gain(options.metric or ""),
        options.score or "final",
        options.margin,
        tuple(digests),
        str(Path.cwd()),
        python=options.python,
    )


def check_pattern(options: StudyOptions) -> None:
    if options.metric:
        compile_metric(options.metric)
    elif options.higher_is_better:
        raise TwinrunError("--higher-is-better needs --metric, to say which number in the output is the score.")


def plan_to_resume(path: Path, options: StudyOptions, tables: TableCache) -> Plan:
    """Return the stored plan with any new options, unless its tables or scripts have changed."""
    folder = StudyFolder(path)
    folder.require_plan()
    plan = folder.read_plan()
    if options.engine not in ("auto", plan.engine) or options.metric not in (None, plan.metric):
        raise TwinrunError("A study keeps its engine and its metric. Remove --engine and --metric, or start a new one.")
    if options.python not in (None, plan.python):
        raise TwinrunError("A study keeps its interpreter. Remove --python, or start a new one.")
    if options.higher_is_better and not plan.higher_is_better:
        raise TwinrunError("This study counts lower as better. For --higher-is-better, start a new one.")
    if not plan.is_resumable:
        raise TwinrunError(
            f"This study does not store its revisions or secrets. To continue it, repeat its command with --out {path}"
        )
    if plan.directory and Path(plan.directory) != Path.cwd():
        raise TwinrunError(f"This study's scripts run in {plan.directory}. Continue it from there.")
    _check_score(options.score, plan.arms)
    for arm, digest in zip(plan.arms, plan.digests, strict=True):
        run = RunFolder(Path(arm.command)) if arm.command and is_run(arm.command) else None
        if settings := arm.settings or (run and run.read_settings()):
            require_trust(settings, options.trust, path, "add --trust")
        now = tables.of(arm.settings).digest if arm.settings else _script_digest(arm.command or "", plan.python)
        if not same_input(digest, now):
            raise folder.changed_input(arm.settings.data.path if arm.settings else arm.command)
    changes: dict[str, Any] = {"seed_count": options.seeds, "score": options.score, "margin": options.margin}
    return _check_auc(replace(plan, **{name: value for name, value in changes.items() if value}), tables)


def _check_score(score: Score | None, arms: Sequence[Arm]) -> None:
    if score == "test" and not all(arm.settings and arm.settings.data.test_size for arm in arms):
        raise TwinrunError(
            "--score test needs test rows in every arm. Compare settings or runs with data.test_size=0.2."
        )


def _check_auc(plan: Plan, tables: TableCache) -> Plan:
    """Refuse a seed whose scored rows have one class. Having no AUC, it would count as diverged."""
    runs = (arm.settings for arm in plan.arms if arm.settings and plan.metric == "auc")
    for settings, seed in product(runs, plan.seeds):
        rows = partition_rows(table := tables.of(settings), settings.data, seed)
        if not np.ptp(table.target.values[rows.test if plan.score == "test" else rows.val]):
            raise TwinrunError(
                f"With seed {seed}, the scored rows all have one class, so there is no AUC. Use --metric log_loss."
            )
    return plan


def _script_digest(text: str, python: str | None) -> str:
    """Hash a command's program, and the scripts and the module that its arguments name."""
    if is_run(text):
        return ""
    arguments = Command.parse(text, python).arguments
    modules = [name.replace(".", "/") for flag, name in pairwise(arguments) if flag == "-m"]
    scripts = [word for word in arguments[1:] if word.endswith(SCRIPTS)]
    scripts += [module + end for module in modules for end in (".py", "/__main__.py")]
    return ":".join([_file_digest(arguments[0]), *filter(None, map(_file_digest, scripts))])


def _file_digest(name: str) -> str:
    return hashlib.sha256(Path(name).read_bytes()).hexdigest() if os.path.isfile(name) else ""  # noqa: PTH113
