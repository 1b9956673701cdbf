"""A study of one command on several states of the files."""

import hashlib
from collections.abc import Callable, Mapping
from pathlib import Path

from twinrun.checkout.variant import Variant
from twinrun.common.files import make_folder
from twinrun.comparing.design import StudyOptions, plan_scripts
from twinrun.comparing.engines.scripts import Scripts
from twinrun.comparing.plan import Arm
from twinrun.comparing.shards import Cluster
from twinrun.comparing.store import Scores
from twinrun.comparing.study import run_study
from twinrun.comparing.summary import Study
from twinrun.tables.sources import TableCache


def compare_variants(
    variants: Mapping[str, Variant],
    options: StudyOptions,
    folder: Path,
    out: Path,
    say: Callable[[str], None] | None,
    threads: int | None = None,
    cluster: Cluster | None = None,
) -> tuple[Study, Scores]:
    """The study goes into `folder`. `out` is the command's output folder: the same, or one around it."""
    edited = sorted({path for variant in variants.values() for path in variant.overlay})
    digests = [_digest(variant, edited) for variant in variants.values()]
    arms = [Arm(name, command=own.command.text, relocated=True) for name, own in variants.items()]
    plan = plan_scripts(arms, digests, options)
    scripts = Scripts(tuple(variant.runnable for variant in variants.values()), options.protection, out.absolute())
    return run_study(plan, make_folder(folder), TableCache(), threads, cluster, say, scripts)


def _digest(variant: Variant, files: list[Path]) -> str:
    return hashlib.sha256(repr([variant.read(file) for file in files]).encode()).hexdigest()
