"""Do the two programs compute the same gradient from the same weights and rows? If not: the model, or the loss?"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from twinrun.diagnosis import tolerances
from twinrun.diagnosis.causes.values import summary
from twinrun.diagnosis.facts import (
    Agreement,
    Fact,
    LonePenalty,
    OtherInputs,
    OtherLoss,
    OtherModel,
    TrainsInEvalMode,
    WithoutGrad,
)
from twinrun.diagnosis.operations import Difference, first_without_grad
from twinrun.diagnosis.pair import Pair, both, gap, has_weights
from twinrun.recording.operations import is_loss, short_name
from twinrun.recording.records import DROPOUT, Program, Snapshot, Value
from twinrun.recording.trace import NamedArrays, Trace

if TYPE_CHECKING:
    from twinrun.diagnosis.replayable import ReplayableStep

_MOST_VARIANTS = 4
_EXPERIMENTS = 4  # at each end of the run
Kept = tuple[Snapshot, NamedArrays]


def function(pair: Pair, until: int) -> Iterator[Fact | Agreement]:
    """Up to the step `until`, the weights agree but for rounding."""
    steps = [step for step, a, b in pair.programs if step == 1 or a.text != b.text]
    steps = [step for step in steps if _source(pair.a, step) and _source(pair.b, step)]
    # A clamp, say, may first bite where the weights part.
    suspects = {pair.divergence_step or 1, *([until] if 0 < until <= pair.common else [])}
    for step in sorted({*steps[:_EXPERIMENTS], *steps[-_EXPERIMENTS:], *suspects}):
        a, b = pair.a.program(step), pair.b.program(step)
        ours, theirs = _kept(pair.a, step), _kept(pair.b, step)
        if not (a and b and ours and theirs):
            continue
        if _may_differ(pair, step, until, a, b, ours, theirs):
            found = list(_try(pair, step, a, b, ours, theirs))
            yield from found
            if not any(isinstance(fact, Fact) for fact in found) and step == until:
                yield from _observed(pair, step, a, b, ours[0], theirs[0])
        elif a.text == b.text and a.compiled is None:
            yield from (Agreement("model"), Agreement("loss"))


def _source(trace: Trace, step: int) -> int | None:
    """Return this step if it was kept in full, or else another that ran the same program."""
    if step in trace.snapshots:
        return step
    program = trace.steps[step - 1].program
    return next((k for k in trace.snapshot_steps() if trace.steps[k - 1].program == program), None)


def _kept(trace: Trace, step: int) -> Kept | None:
    return trace.snapshot(source) if (source := _source(trace, step)) else None


def _may_differ(pair: Pair, step: int, until: int, a: Program, b: Program, *kept: Kept) -> bool:
    if a.text != b.text:
        # What is new at every step, a constant or an episode's length, comes from the weights and differs once they do.
        constants = min(sum(p.structure == a.structure for p in trace.programs) for trace in (pair.a, pair.b))
        lengths = min(len({p.structure for p in trace.programs}) for trace in (pair.a, pair.b))
        calls = [{value.name for value in snapshot.values} for snapshot, _ in kept]
        if a.structure != b.structure and lengths > _MOST_VARIANTS and calls[0] == calls[1]:
            return False  # two episodes of unlike length make no fair trial
        only_longer = lengths > _MOST_VARIANTS or (lengths > 1 and calls[0] == calls[1])
        varies = constants > _MOST_VARIANTS if a.structure == b.structure else only_longer
        return not varies or step <= (pair.divergence_step or 0) or step == until
    values = kept[0][0].values, kept[1][0].values
    if Difference(*values, same_batch=True).calls or first_without_grad(*values):
        return True
    ours, theirs = (
        [arrays[f"value{n}"] for n, value in enumerate(snapshot.values) if value.kind == "data" and not value.primary]
        for snapshot, arrays in kept
    )
    return len(ours) != len(theirs) or not all(map(np.array_equal, ours, theirs))  # class weights, or a mask


def _try(pair: Pair, step: int, a: Program, b: Program, *kept: Kept) -> Iterator[Fact | Agreement]:
    if not all(has_weights(arrays) for _, arrays in kept):
        return
    from twinrun.diagnosis.experiment import experiment  # these need torch, which takes seconds
    from twinrun.diagnosis.replayable import ReplayableStep

    ours, theirs = (ReplayableStep(*side) for side in kept)
    ours, theirs = ours.cut_like(theirs), theirs.cut_like(ours)
    for replayable, program in ((ours, a), (theirs, b)):
        has_dropout = any(mode.active and mode.layer == DROPOUT for mode in program.modes)
        if not replayable.reproduces_itself(pair.precision(step).step, has_dropout):
            return
    same_inputs, same_labels = _same_examples(pair, ours.snapshot.step, theirs.snapshot.step)
    same_batch = same_inputs or same_labels
    outcome = experiment(pair, ours, theirs, same_batch, same_inputs)
    if outcome is None:
        return
    if outcome.gradients is False or outcome.outputs is False:
        yield Agreement("model")
    if outcome.gradients is False or (outcome.loss_function is False and pair.same_shapes and not outcome.gradients):
        yield Agreement("loss")
    if outcome.gradients is False:
        return
    if outcome.gradients and (layers := first_without_grad(ours.values, theirs.values)):
        yield _without_grad(step, *layers)
        return
    model, loss = (
        Difference(x, y, same_batch) for x, y in zip(ours.model_and_loss(), theirs.model_and_loss(), strict=True)
    )
    # Past the last layer, a softmax may belong to either. If both name the same loss, it is the model's.
    same_loss = outcome.loss_function is False or _losses(ours) == _losses(theirs) != []
    other_output = outcome.layers or (outcome.outputs and same_loss and not outcome.factor)
    other_path = outcome.gradients and not outcome.outputs and outcome.loss_function is False and model and not loss
    side_input = _other_side_input(step, ours, theirs)
    if not model and not loss and (side_input or a.input_shape != b.input_shape):
        # These inputs were not shared, so the results may differ through them alone.
        if side_input and same_batch:
            yield side_input
        return
    if other_output or other_path:
        size = outcome.output_gap if outcome.outputs or outcome.layers else None
        yield _other_model(size, step, a, b, model, _evaluating_side(ours.values, theirs.values, model))
    independent_loss = outcome.loss_function and (outcome.layers is not False or not other_output)
    if independent_loss or (outcome.gradients and not other_output and not other_path):
        where = loss if loss.calls or other_output else model  # targets may be worked out before the model runs
        yield _other_loss(step, a, b, where, outcome.losses, outcome.factor)
    elif other_output or not pair.same_shapes:  # then the gradients differ anyway, and cannot show a penalty
        yield from _other_penalty(step, ours, theirs)


def _without_grad(step: int, a: Value, b: Value) -> Fact:
    values, side = (("followed", "cut"), "B") if a.with_grad else (("cut", "followed"), "A")
    return WithoutGrad(step=step, places=both(a.location, b.location), values=values, side=side, modules=(b.module,))


def _other_side_input(step: int, ours: ReplayableStep, theirs: ReplayableStep) -> Fact | None:
    """A layer may be fed from beside the batch, as with the collocation points of a physics loss."""
    for a, b in zip(ours.side_inputs(), theirs.side_inputs(), strict=False):
        if gap(a.values, b.values) > tolerances.SKETCH:
            found = summary(a.values), summary(b.values)
            return OtherInputs(step=step, places=both(a.location, b.location), values=found)
    return None


def _observed(pair: Pair, step: int, a: Program, b: Program, ours: Snapshot, theirs: Snapshot) -> Iterator[Fact]:
    """Where a replay cannot tell: the runs had the same weights, rows and generator, so their own results can."""
    first, second = pair.a.steps[step - 1], pair.b.steps[step - 1]
    draws = [(record.noise.how, record.noise.state) if record.noise else None for record in (first, second)]
    same_rows = first.rows and gap(pair.a.rows(first), pair.b.rows(second)) < tolerances.SKETCH
    same_weights = pair.in_lockstep or step <= (pair.divergence_step or 0)
    fair = ours.step == theirs.step == step and same_weights and same_rows and draws[0] == draws[1]
    ends = [_last_layer(snapshot.values) for snapshot in (ours, theirs)]
    if not fair or a.dtypes != b.dtypes or min(ends) < 0 or ours.loss is None or theirs.loss is None:
        return
    outputs, limit = (ours.values[ends[0]].squares or 0, theirs.values[ends[1]].squares or 0), pair.precision(step).step
    model = Difference(ours.values[: ends[0] + 1], theirs.values[: ends[1] + 1], same_batch=True)
    loss = Difference(ours.values[ends[0] + 1 :], theirs.values[ends[1] + 1 :], same_batch=True)
    loss = loss if loss.calls else model  # targets may come first
    if not math.isclose(*outputs, rel_tol=limit):
        if model.calls:
            size = gap(np.sqrt(outputs[:1]), np.sqrt(outputs[1:]))
            yield _other_model(size, step, a, b, model, _evaluating_side(ours.values, theirs.values, model))
    elif loss.calls and not math.isclose(ours.loss, theirs.loss, rel_tol=limit):
        yield _other_loss(step, a, b, loss, (ours.loss, theirs.loss), None)


def _last_layer(values: list[Value]) -> int:
    layers = [index for index, v in enumerate(values) if v.layer and v.with_grad and v.shape and v.squares is not None]
    return max(layers, default=-1)


def _same_examples(pair: Pair, step_a: int, step_b: int) -> tuple[bool, bool]:
    """Whether two steps have the same inputs, and whether they have the same labels."""
    if pair.a.ranks != pair.b.ranks:
        return False, False
    ours, theirs = pair.a.rows(pair.a.steps[step_a - 1]), pair.b.rows(pair.b.steps[step_b - 1])
    same_labels = len(np.unique(ours[:, 2])) > 1 and gap(ours[:, 2], theirs[:, 2]) < tolerances.SCORE
    return gap(ours[:, :2], theirs[:, :2]) < tolerances.SCORE, same_labels


def _losses(replayable: ReplayableStep) -> list[str]:
    return [name for value in replayable.values if is_loss(name := short_name(value.name))]


def _evaluating_side(ours: list[Value], theirs: list[Value], difference: Difference) -> str | None:
    """Name the run whose model is in evaluation mode just where the operations part, if only one is."""
    if not difference or not all(any(value.in_model for value in side) for side in (ours, theirs)):
        return None
    a_trains, b_trains = (
        value.training if value and value.in_model else all(v.training for v in side)
        for value, side in ((difference.a, ours), (difference.b, theirs))
    )
    # In one mode the module does something that it skips in the other. A swapped operation is no such thing.
    counts = [sum(v.kind == "op" and v.in_model for v in side) for side in (ours, theirs)]
    branches = counts[0] != counts[1] or difference.only_in_constants
    return ("B" if a_trains else "A") if a_trains != b_trains and branches else None


def _other_model(
    size: float | None, step: int, a: Program, b: Program, where: Difference, evaluating: str | None
) -> Fact:
    places = where.places or both(a.input_location, b.input_location)
    if evaluating:
        modes = ("eval", "train") if evaluating == "A" else ("train", "eval")
        return TrainsInEvalMode(
            step=step, places=places, values=modes, side=evaluating, modules=where.modules, layer="model"
        )
    values = where.calls or (None, None)
    return OtherModel(
        step=step, places=places, values=values, modules=where.modules, output_gap=size, calls=where.calls
    )


def _other_loss(
    step: int, a: Program, b: Program, where: Difference, losses: tuple[float, float], factor: float | None
) -> Fact:
    places = where.places + both(a.loss_location, b.loss_location)
    return OtherLoss(step=step, places=places, values=losses, modules=where.modules, factor=factor, calls=where.calls)


def _other_penalty(step: int, ours: ReplayableStep, theirs: ReplayableStep) -> Iterator[Fact]:
    a, b = ours.penalty(), theirs.penalty()
    if (penalty := a or b) and not (a and b):
        side = "A" if a else "B"
        yield LonePenalty(
            step=step, places=[(side, penalty[1])], values=(a[0] if a else 0, b[0] if b else 0), side=side
        )
