"""Whether each culprit matters: compare, over seeds, A with B in which that culprit alone is at work."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from twinrun.blaming.findings import Blame
from twinrun.blaming.proof import Guilty
from twinrun.blaming.trials import Undone
from twinrun.checkout.changes import Changes
from twinrun.comparing.design import StudyOptions
from twinrun.comparing.statistics import Comparison
from twinrun.comparing.variants import compare_variants
from twinrun.errors import TwinrunError


def with_effects(
    found: Blame, changes: Changes, guilty: Sequence[Guilty], options: StudyOptions, say: Callable[[str], None] | None
) -> Blame:
    """Culprits that cannot be parted share one effect."""
    pairs = list(zip(guilty, found.culprits, strict=True))
    arms = {own.isolated: f"culprit {n}" for n, (own, _) in enumerate(pairs, 1) if own.isolated is not None}
    if not arms:
        return found
    variants = {"A": changes.a} | {name: changes.undoing(undone) for undone, name in arms.items()}
    try:
        study, _ = compare_variants(variants, options, Path(found.folder, "effects"), Path(found.folder), say)
    except TwinrunError as error:  # the proof stands, and must not be lost
        return replace(found, notes=[*found.notes, f"The effects could not be measured. {error}"])
    effects: dict[Undone | None, Comparison] = dict(zip(arms, study.comparisons, strict=True))
    culprits = [replace(culprit, effect=effects.get(own.isolated)) for own, culprit in pairs]
    return replace(found, culprits=culprits, scale=study.scale, notes=[*found.notes, *study.warnings, study.notes[0]])
