"""A study of one command on several states of the files, each in a scratch copy of its own."""

import hashlib
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from twinrun.checkout.scratch import scratch_copy
from twinrun.checkout.variant import Variant
from twinrun.common.files import make_folder
from twinrun.comparing.design import StudyOptions, plan_scripts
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
    """The study goes into `folder`, and the copies into `out`, which is the same folder or one around it."""
    edited = sorted({path for variant in variants.values() for path in variant.overlay})
    digests = [_digest(variant, edited) for variant in variants.values()]
    plan = plan_scripts([Arm(name, command=own.command.text) for name, own in variants.items()], digests, options)
    roots = {root for variant in variants.values() for root in variant.roots}
    with ExitStack() as copies:
        arms = [
            replace(arm, relocated=variant.lay_out(copies.enter_context(scratch_copy(roots, out, str(number)))))
            for number, (arm, variant) in enumerate(zip(plan.arms, variants.values(), strict=True))
        ]
        return run_study(replace(plan, arms=tuple(arms)), make_folder(folder), TableCache(), threads, cluster, say)


def _digest(variant: Variant, files: list[Path]) -> str:
    return hashlib.sha256(repr([variant.read(file) for file in files]).encode()).hexdigest()
