"""Weights and their copies, changed outside an update."""

import math
from collections import defaultdict
from collections.abc import Iterator

from twinrun.diagnosis import tolerances
from twinrun.diagnosis.facts import Fact, FinalEdit, OtherCopies, OtherUnusedTensors, ReplacedWeights, WeightEdit
from twinrun.diagnosis.pair import Pair, both
from twinrun.recording.records import COPIES, Edit, Ending, Kept, Step
from twinrun.recording.trace import Trace


def weight_edits(pair: Pair, until: int) -> Iterator[Fact]:
    """Up to the step `until`, the weights agree but for rounding. After it, only a habit that one run lacks counts."""
    edits_at_all = [any(step.edit for step in trace.steps) for trace in (pair.a, pair.b)]
    for step, a, b in pair.steps() if pair.divergence_step is not None else ():
        lone_habit = (a.edit and not edits_at_all[1]) or (b.edit and not edits_at_all[0])
        if lone_habit or (step <= until and (a.edit or b.edit) and _differ(pair, step, a.edit, b.edit)):
            yield _edit(WeightEdit, pair, step, a.edit, b.edit)
            return
    ours, theirs = pair.a.ending.edit, pair.b.ending.edit
    comparable = pair.both_ended and pair.has_moments and until > pair.common
    if comparable and (ours or theirs) and (not (ours and theirs) or _differ(pair, pair.common, ours, theirs)):
        yield _edit(FinalEdit, pair, pair.common, ours, theirs)


def _differ(pair: Pair, step: int, a: Edit | None, b: Edit | None) -> bool:
    moments, precision = pair.a.steps[step - 1].moments, pair.precision(step)
    if not pair.has_moments or not moments:
        return (a is None) != (b is None) and step == pair.divergence_step
    if a and b and a.change == b.change:
        return False
    if (a is None or b is None) and step <= (pair.divergence_step or step):
        return True
    ours, theirs = (edit.growth if edit else 0.0 for edit in (a, b))
    limit = precision.score * max(abs(ours), abs(theirs)) + precision.stored * moments.before + _drift(pair, step)
    return not abs(ours - theirs) <= limit


def _edit(fact: type[WeightEdit], pair: Pair, step: int, a: Edit | None, b: Edit | None) -> Fact:
    # A write through NumPy has no line, so the update's stands in.
    edits = [(name, edit, trace) for (name, trace), edit in zip(pair.sides, (a, b), strict=True) if edit][::-1]
    return fact(
        step=step,
        places=[(name, edit.location or trace.config(step).location) for name, edit, trace in edits],
        values=("edited" if a else "not edited", "edited" if b else "not edited"),
        side=edits[0][0],
        modules=tuple(edits[0][1].names),
        in_both=len(edits) == 2,
    )


def replaced_weights(pair: Pair) -> Iterator[Fact]:
    """One run goes on with new tensors of the old shapes, which do not hold the trained values."""
    step = pair.divergence_step or 0
    for (name, trace), other in zip(pair.sides, (pair.b, pair.a), strict=True):
        if step > 1 and _are_new(trace, step) and not any(other.weights[n].step == step for n in other.updated(step)):
            old, new = ([trace.weights[number] for number in sorted(trace.updated(k))] for k in (step - 1, step))
            if [weight.shape for weight in old] == [weight.shape for weight in new]:
                places = [(name, trace.config(step).location), (name, new[0].location)]
                values = ("replaced", "kept") if name == "A" else ("kept", "replaced")
                yield ReplacedWeights(step=step, places=places, values=values, side=name, modules=(new[0].name,))


def _are_new(trace: Trace, step: int) -> bool:
    return bool(trace.updated(step)) and all(trace.weights[number].step == step for number in trace.updated(step))


def copies(pair: Pair, until: int) -> Iterator[Fact]:
    """Compare what both runs keep beside the trained weights. What only one keeps is no difference in training."""
    for step, a, b, changes, is_new in _unlike_copies(pair, until):
        precision = pair.precision(min(step, pair.common))
        # An average gathers one rounding per change. A buffer of the model is computed from its activations.
        share = precision.step if a.beside_weights and is_new else min(precision.step, 2 * changes * precision.stored)
        same_size = abs(a.squares - b.squares) <= share * a.squares + _drift(pair, step)
        in_place = abs(a.projection - b.projection) <= tolerances.PROJECTION * share * math.sqrt(a.squares)
        if same_size and (in_place or not _compares_places(pair, step, a)):
            continue
        places, values = both(a.location, b.location), (math.sqrt(a.squares), math.sqrt(b.squares))
        if is_new:
            used = step == pair.divergence_step
            yield OtherCopies(
                step=min(step, pair.common), places=places, values=values, name=b.name, used_in_training=used
            )
            return
        if a.beside_weights and b.beside_weights and pair.divergence_step is None:
            yield OtherUnusedTensors(step=pair.common, places=places, values=values, name=b.name)
            return


def _compares_places(pair: Pair, step: int, kept: Kept) -> bool:
    """Each value's place counts in a model that began alike in both runs, for as long as the weights are equal."""
    ours, theirs = ({k.fingerprint for k in t.steps[0].kept or [] if k.size == kept.size} for t in (pair.a, pair.b))
    before_parting = pair.divergence_step is None or step <= pair.divergence_step
    return before_parting and kept.name != COPIES and bool(ours) and ours == theirs


def copies_differ_by_rounding(pair: Pair) -> bool:
    ours, theirs = pair.a.ending.edit, pair.b.ending.edit
    edited = pair.both_ended and ours and theirs and ours.change != theirs.change
    return bool(edited) or any(is_new for *_, is_new in _unlike_copies(pair, pair.common + 1))


def _unlike_copies(pair: Pair, until: int) -> Iterator[tuple[int, Kept, Kept, int, bool]]:
    """Yield a step, two groups of one size that are not equal, the changes so far, and whether either has changed."""
    records: list[tuple[int, Step | Ending, Step | Ending]] = [(k, a, b) for k, a, b in pair.steps() if k <= until]
    records += [(pair.common + 1, pair.a.ending, pair.b.ending)] if pair.both_ended and until > pair.common else []
    first = {kept.fingerprint for trace in (pair.a, pair.b) for kept in trace.steps[0].kept or []}
    now: list[list[Kept]] = [[], []]
    changes = 0
    for step, *sides in records:
        if any(side.kept is not None for side in sides):
            now, changes = [held if s.kept is None else s.kept for s, held in zip(sides, now, strict=True)], changes + 1
            marks = [[k.fingerprint if _compares_places(pair, step, k) else k.digest for k in held] for held in now]
            by_size = defaultdict[int, tuple[list[Kept], list[Kept]]](lambda: ([], []))
            for side, held in enumerate(now):
                for kept, mark in zip(held, marks[side], strict=True):
                    by_size[kept.size][side].extend([kept] if mark not in marks[1 - side] else [])
            for ours, theirs in by_size.values():
                # With more on one side, as after rounding has parted them all, each goes with its nearest.
                few, many = sorted((ours, theirs), key=len)
                for kept in few:
                    other = min(many, key=lambda other: abs(other.squares - kept.squares))
                    a, b = (kept, other) if few is ours else (other, kept)
                    yield step, a, b, changes, not {a.fingerprint, b.fingerprint} <= first


def _drift(pair: Pair, step: int) -> float:
    """What is made of the weights may be as far apart as rounding has put them, by the sums of their squares."""
    return 3 * pair.weight_gaps[min(step, pair.common) - 1]
