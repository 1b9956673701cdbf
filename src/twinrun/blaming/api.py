"""`twinrun.blame`."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from twinrun.common.arguments import StrPath, as_texts
from twinrun.common.redaction import redacted
from twinrun.errors import TwinrunError
from twinrun.recording.options import limits_of

if TYPE_CHECKING:
    from twinrun.blaming.findings import Blame


def blame(
    a: StrPath,
    b: StrPath | None = None,
    *,
    rev: str | None = None,
    out: StrPath | None = None,
    max_steps: int | None = None,
    timeout: float | None = None,
    python: StrPath | None = None,
    seeds: int | None = None,
    metric: str | None = None,
    higher_is_better: bool = False,
    sandbox: bool = True,
    network: bool = False,
    say: Callable[[str], None] | None = None,
) -> Blame:
    """Prove which changes alter training: between two scripts or commands, or for one at rev="OLD[..NEW]"."""
    from twinrun.blaming.report import save_blame
    from twinrun.blaming.run import run_blame
    from twinrun.checkout.variant import at_revisions, of_commands
    from twinrun.common.files import claim, output_folder
    from twinrun.comparing.design import StudyOptions, check_pattern
    from twinrun.isolation.runs import Protection
    from twinrun.recording.command import find_python

    if (b is None) == (rev is None):
        raise TwinrunError("Give two scripts or commands, or one with --rev, as in: twinrun blame train.py --rev main")
    if (metric or higher_is_better) and not seeds:
        raise TwinrunError("--metric is for the culprits' effects. Add --seeds 20.")
    limits = limits_of(max_steps, timeout)
    protection = Protection(sandbox=sandbox, network=network)
    study = StudyOptions(seeds, metric=metric, higher_is_better=higher_is_better, protection=protection)
    check_pattern(study)  # so that a slip in the pattern shows now, and not after the trials
    texts, python = as_texts([a] if b is None else [a, b]), find_python(python)
    sides = of_commands(texts[0], texts[1], python) if rev is None else at_revisions(texts[0], rev, python)

    with claim(output_folder(out, "blame")) as folder:
        found = redacted(run_blame(*sides, folder, limits, study, say))
        save_blame(found)
    return found
