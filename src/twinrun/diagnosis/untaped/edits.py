"""Both runs change their weights outside an update, but not alike."""

from collections.abc import Iterator

from twinrun.diagnosis.checks.edits import are_unlike, describe_edits
from twinrun.diagnosis.facts import Fact
from twinrun.diagnosis.pair import Pair


def unlike_edits(pair: Pair, until: int) -> Iterator[Fact]:
    """Up to the step `until`, the weights agree but for rounding."""
    both_edit = all(any(step.edit for step in trace.steps) for trace in (pair.a, pair.b))
    if pair.divergence_step is None or not both_edit:
        return
    for step, a, b in pair.steps():
        if step <= until and (a.edit or b.edit) and are_unlike(pair, step, a.edit, b.edit):
            yield describe_edits(pair, step, f"Before update {step:,}", a.edit, b.edit)
            return
