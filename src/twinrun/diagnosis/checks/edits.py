"""Weights and their copies, changed outside an update."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from twinrun.diagnosis import tolerances
from twinrun.diagnosis.facts import ANYTHING, Fact, both, by_side, named, other
from twinrun.diagnosis.pair import Pair
from twinrun.recording.records import COPIES, Edit, Ending, Step, TensorGroup
from twinrun.recording.trace import Trace


def weight_edits(pair: Pair, until: int) -> Iterator[Fact]:
    """One run edits its weights and the other never does; or they agree up to `until`, and end with other edits."""
    edits_at_all = [any(step.edit for step in trace.steps) for trace in (pair.a, pair.b)]
    for step, a, b in pair.steps() if pair.divergence_step is not None else ():
        if (a.edit and not edits_at_all[1]) or (b.edit and not edits_at_all[0]):
            yield describe_edits(pair, step, f"Before update {step:,}", a.edit, b.edit)
            return
    of_a, of_b = pair.a.ending.edit, pair.b.ending.edit
    comparable = pair.both_ended and pair.checks_gradients and until > pair.common
    if comparable and (of_a or of_b) and (not (of_a and of_b) or are_unlike(pair, pair.common, of_a, of_b)):
        fact = describe_edits(pair, pair.common, "After the last update", of_a, of_b)
        yield replace(fact, moves_weights=False, follows=ANYTHING)


def are_unlike(pair: Pair, step: int, a: Edit | None, b: Edit | None) -> bool:
    moments, precision = pair.a.steps[step - 1].moments, pair.precision(step)
    if not pair.checks_gradients or not moments:
        return (a is None) != (b is None) and step == pair.divergence_step
    if a and b and a.change == b.change:
        return False
    if (a is None or b is None) and step <= (pair.divergence_step or step):
        return True
    of_a, of_b = (edit.growth if edit else 0.0 for edit in (a, b))
    limit = precision.score * max(abs(of_a), abs(of_b)) + precision.stored * moments.before + _drift(pair, step)
    return not abs(of_a - of_b) <= limit


def describe_edits(pair: Pair, step: int, when: str, a: Edit | None, b: Edit | None) -> Fact:
    # A write through NumPy has no line, so the update's stands in.
    edits = [(name, edit, trace) for (name, trace), edit in zip(pair.sides, (a, b), strict=True) if edit][::-1]
    side, names = edits[0][0], tuple(edits[0][1].names)
    what = f"{named(names) or 'weights'} outside any update"
    who = f"both runs change {what}, but not alike" if a and b else f"{side} changes {what}, and {other(side)} does not"
    places = [(name, edit.location or trace.config(step).location) for name, edit, trace in edits]
    values = "edited" if a else "not edited", "edited" if b else "not edited"
    return Fact("weight_edit", step, f"{when}, {who}.", places, values, names, by_drift=True)


def replaced_weights(pair: Pair) -> Iterator[Fact]:
    """One run goes on with new tensors of the old shapes, which do not hold the trained values."""
    step = pair.divergence_step or 0
    for (name, trace), twin in zip(pair.sides, (pair.b, pair.a), strict=True):
        if step > 1 and _are_new(trace, step) and not any(twin.weights[n].step == step for n in twin.updated(step)):
            old, new = ([trace.weights[number] for number in sorted(trace.updated(k))] for k in (step - 1, step))
            if [weight.shape for weight in old] == [weight.shape for weight in new]:
                places = [(name, trace.config(step).location), (name, new[0].location)]
                what = "new tensors of the same shapes, which do not hold the trained values"
                message, values = f"From update {step:,}, {name} trains {what}.", by_side(name, "replaced", "kept")
                yield Fact("weight_edit", step, message, places, values, (new[0].name,), shifts_steps=True)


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
            what = "a copy of the weights" if b.name == COPIES else f"tensors that they do not train (of the {b.name})"
            message = (
                f"Both runs keep {what}, and by update {min(step, pair.common):,} they have changed that differently."
            )
            message += " The trained weights part at that update." * (step == pair.divergence_step)
            yield Fact("weight_edit", min(step, pair.common), message, places, values, by_drift=True)
            return
        if a.beside_weights and b.beside_weights and pair.divergence_step is None:
            message = (
                f"Training agrees, but frozen weights or buffers of the {b.name} have other values from the start."
            )
            yield Fact("initial_weights", pair.common, message, places, values, moves_weights=False, follows=ANYTHING)
            return


def _compares_places(pair: Pair, step: int, group: TensorGroup) -> bool:
    """Each value's place counts in a model that began alike in both runs, for as long as the weights are equal."""
    of_a, of_b = ({k.fingerprint for k in t.steps[0].untrained or [] if k.size == group.size} for t in (pair.a, pair.b))
    before_parting = pair.divergence_step is None or step <= pair.divergence_step
    return before_parting and group.name != COPIES and bool(of_a) and of_a == of_b


def copies_differ_by_rounding(pair: Pair) -> bool:
    of_a, of_b = pair.a.ending.edit, pair.b.ending.edit
    edited = pair.both_ended and of_a and of_b and of_a.change != of_b.change
    return bool(edited) or any(is_new for *_, is_new in _unlike_copies(pair, pair.common + 1))


def _unlike_copies(pair: Pair, until: int) -> Iterator[tuple[int, TensorGroup, TensorGroup, int, bool]]:
    """Yield a step, two groups of one size that are not equal, the changes so far, and whether either has changed."""
    records: list[tuple[int, Step | Ending, Step | Ending]] = [(k, a, b) for k, a, b in pair.steps() if k <= until]
    records += [(pair.common + 1, pair.a.ending, pair.b.ending)] if pair.both_ended and until > pair.common else []
    first = {group.fingerprint for trace in (pair.a, pair.b) for group in trace.steps[0].untrained or []}
    now: list[list[TensorGroup]] = [[], []]
    changes = 0
    for step, *sides in records:
        if any(side.untrained is not None for side in sides):
            now = [held if side.untrained is None else side.untrained for side, held in zip(sides, now, strict=True)]
            changes += 1
            marks = [[k.fingerprint if _compares_places(pair, step, k) else k.digest for k in held] for held in now]
            by_size = defaultdict[int, tuple[list[TensorGroup], list[TensorGroup]]](lambda: ([], []))
            for side, held in enumerate(now):
                for group, mark in zip(held, marks[side], strict=True):
                    by_size[group.size][side].extend([group] if mark not in marks[1 - side] else [])
            for of_a, of_b in by_size.values():
                # With more on one side, as after rounding has parted them all, each goes with its nearest.
                few, many = sorted((of_a, of_b), key=len)
                for group in few:
                    nearest = min(many, key=lambda own: abs(own.squares - group.squares))
                    a, b = (group, nearest) if few is of_a else (nearest, group)
                    yield step, a, b, changes, not {a.fingerprint, b.fingerprint} <= first


def _drift(pair: Pair, step: int) -> float:
    """What is made of the weights may be as far apart as rounding has put them, by the sums of their squares."""
    return 3 * pair.weight_gaps[min(step, pair.common) - 1]
