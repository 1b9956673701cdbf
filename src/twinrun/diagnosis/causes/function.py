"""Do the two programs compute the same gradient from the same weights and rows? If not: the model, or the loss?"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from twinrun.diagnosis.findings import Candidate, Kind
from twinrun.diagnosis.operations import Difference
from twinrun.diagnosis.pair import Pair, both, gap
from twinrun.trace.operations import is_loss, short_name
from twinrun.trace.records import DROPOUT, Program, Snapshot
from twinrun.trace.trace import NamedArrays, Trace

if TYPE_CHECKING:
    from twinrun.diagnosis.experiment import Outcome
    from twinrun.diagnosis.replayable import ReplayableStep

_MOST_EXPERIMENTS = 6
Kept = tuple[Snapshot, NamedArrays]


def function(pair: Pair) -> Iterator[Candidate]:
    steps = [step for step, a, b in pair.programs if step == 1 or a.text != b.text][:_MOST_EXPERIMENTS]
    for step in dict.fromkeys(
        [*steps, pair.divergence_step or 1]
    ):  # a clamp, say, may first bite where the weights part
        a, b = pair.a.program(step), pair.b.program(step)
        ours, theirs = _kept(pair.a, step), _kept(pair.b, step)
        if a and b and ours and theirs and _may_differ(pair, step, a, b, ours, theirs):
            yield from _try(pair, step, a, b, ours, theirs)


def _kept(trace: Trace, step: int) -> Kept | None:
    """Return this step in full, or else another that ran the same program."""
    program = trace.steps[step - 1].program
    kept = [k for k in trace.snapshot_steps() if trace.steps[k - 1].program == program]
    return trace.snapshot(step if step in kept else kept[0]) if kept else None


def _may_differ(pair: Pair, step: int, a: Program, b: Program, *kept: Kept) -> bool:
    if a.text != b.text:
        # A constant that is new at every step comes from the data or the weights, and differs once they do.
        variants = min(sum(p.structure == a.structure for p in trace.programs) for trace in (pair.a, pair.b))
        return not (a.structure == b.structure and variants > 4 and step > (pair.divergence_step or 0))
    ours, theirs = (
        [arrays[f"value{n}"] for n, value in enumerate(snapshot.values) if value.kind == "data" and not value.primary]
        for snapshot, arrays in kept
    )
    return len(ours) != len(theirs) or not all(map(np.array_equal, ours, theirs))  # class weights, or a mask


def _try(pair: Pair, step: int, a: Program, b: Program, *kept: Kept) -> Iterator[Candidate]:
    from twinrun.diagnosis.experiment import experiment  # these need torch, which takes seconds
    from twinrun.diagnosis.replayable import ReplayableStep

    ours, theirs = (ReplayableStep(*side) for side in kept)
    for subject, program in ((ours, a), (theirs, b)):
        has_dropout = any(mode.active and mode.layer == DROPOUT for mode in program.modes)
        if not subject.reproduces_itself(pair.tolerance(step), has_dropout):
            return
    outcome = experiment(pair, ours, theirs, _same_examples(pair, ours.snapshot.step, theirs.snapshot.step))
    if outcome is None:
        return
    model = Difference(ours.values[: ours.output + 1], theirs.values[: theirs.output + 1])
    loss = Difference(ours.values[ours.output + 1 :], theirs.values[theirs.output + 1 :])
    # Past the last layer, a softmax may belong to either. If both name the same loss, it is the model's.
    same_loss = outcome.loss_function is False or _losses(ours) == _losses(theirs) != []
    other_output = outcome.layers or (outcome.outputs and same_loss and not outcome.factor)
    other_path = outcome.gradients and not outcome.outputs and outcome.loss_function is False and model and not loss
    if other_output or other_path:
        yield _other_model(outcome, step, a, b, model, _evaluating_side(ours, theirs, model))
    independent_loss = outcome.loss_function and (outcome.layers is not False or not other_output)
    if independent_loss or (outcome.gradients and not other_output and not other_path):
        yield _other_loss(outcome, step, a, b, loss)
    elif other_output or not pair.same_shapes:  # then the gradients differ anyway, and cannot show a penalty
        yield from _other_penalty(step, ours, theirs)


def _same_examples(pair: Pair, step_a: int, step_b: int) -> bool:
    ours, theirs = pair.a.rows(pair.a.steps[step_a - 1]), pair.b.rows(pair.b.steps[step_b - 1])
    same_labels = len(np.unique(ours[:, 2])) > 1 and gap(ours[:, 2], theirs[:, 2]) < 1e-5
    return same_labels or gap(ours[:, :2], theirs[:, :2]) < 1e-5


def _losses(subject: ReplayableStep) -> list[str]:
    return [name for value in subject.values if is_loss(name := short_name(value.name))]


def _evaluating_side(ours: ReplayableStep, theirs: ReplayableStep, difference: Difference) -> str | None:
    """Name the run whose model is in evaluation mode just where the operations part, if only one is."""
    if not difference or not all(any(value.in_model for value in side.values) for side in (ours, theirs)):
        return None
    a, b = (
        value.training if value and value.in_model else all(v.training for v in side.values)
        for value, side in ((difference.a, ours), (difference.b, theirs))
    )
    # In one mode the module does something that it skips in the other. A swapped operation is no such thing.
    counts = [sum(v.kind == "op" and v.in_model for v in side.values) for side in (ours, theirs)]
    branches = counts[0] != counts[1] or difference.only_in_constants
    return "AB"[a] if a != b and branches else None


def _other_model(
    outcome: Outcome, step: int, a: Program, b: Program, where: Difference, evaluating: str | None
) -> Candidate:
    locations = where.locations or both(a.input_location, b.input_location)
    if evaluating:
        message = f"At update {step:,}, {evaluating}'s model is in evaluation mode, and computes something else."
        return Candidate(
            "train_eval_mode", step, message, locations, ("eval", "train") if evaluating == "A" else ("train", "eval")
        )
    if outcome.outputs or outcome.layers:
        effect = f"outputs that differ by {min(outcome.output_gap, 9):.2g} of their size"
    else:
        effect = "the same output, but another gradient"
    message = f"From the same weights and rows, the models give {effect}. {where}"
    return Candidate("architecture", step, message.strip(), locations, where.values)


def _other_loss(outcome: Outcome, step: int, a: Program, b: Program, where: Difference) -> Candidate:
    message = f"From the same outputs and targets, B's loss is {outcome.losses[1]:.6g} and A's {outcome.losses[0]:.6g}."
    message += f" B's gradient is {outcome.factor:.4g} times A's." if outcome.factor else ""
    locations = where.locations + both(a.loss_location, b.loss_location)
    follows_from = frozenset[Kind]({"target_shape"})
    return Candidate(
        "loss_function", step, f"{message} {where}".strip(), locations, outcome.losses, follows_from, outcome.factor
    )


def _other_penalty(step: int, ours: ReplayableStep, theirs: ReplayableStep) -> Iterator[Candidate]:
    a, b = ours.penalty(), theirs.penalty()
    if (penalty := a or b) and not (a and b):
        has, lacks = "AB" if a else "BA"
        message = f"{has}'s loss adds a penalty of {penalty[0]:.4g} on the weights, and {lacks}'s has none."
        yield Candidate("loss_function", step, message, [(has, penalty[1])], (a[0] if a else 0, b[0] if b else 0))
