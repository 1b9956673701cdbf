"""Step by step, do the runs compute the same gradient and make the same update, but for rounding?

This screens the steps that no shadows have settled. Its limits never widen as the runs drift apart. Drift that outgrows
them is for `lockstep.py` to undo.
"""

import math
from collections.abc import Iterator
from itertools import groupby

import numpy as np

from twinrun.diagnosis import tolerances
from twinrun.diagnosis.by_value.matching import gap
from twinrun.diagnosis.pair import Pair, StepMismatch
from twinrun.diagnosis.tolerances import Precision
from twinrun.recording.records import Moments
from twinrun.recording.tape import Array

_MEMORY = 0.9  # a size is the largest of late, as one step's may be near zero by chance


def first_mismatch(pair: Pair, rescaled: bool = False) -> StepMismatch | None:
    """`rescaled`: the gradients differ in a way that the update rules undo, so only the updates count."""
    step = max(pair.divergence_step or 0, 1)
    if not pair.same_start and not pair.same_shapes:
        return StepMismatch(1, "loss", math.inf)
    found = _in_moments(pair, rescaled) if pair.checks_gradients else _in_losses(pair)
    found = (mismatch for mismatch in found if mismatch.step not in pair.shown.same)
    if pair.in_lockstep and not pair.shown.same:
        found = _beyond_tipped_relus(pair, list(found))
    steps = [step] if pair.checks_gradients else range(step, max(step, min(3, pair.common)) + 1)
    in_values = next(filter(None, (_in_snapshots(pair, k, rescaled) for k in steps if k not in pair.shown.same)), None)
    candidates = pair.shown.mismatch, in_values, next(found, None)
    return min(filter(None, candidates), key=lambda mismatch: mismatch.step, default=None)


def _in_moments(pair: Pair, rescaled: bool) -> Iterator[StepMismatch]:
    largest = descent = growth = loss = 0.0
    last: tuple[Moments, Moments] | None = None
    losses_comparable = _losses_comparable(pair)
    for step, first, second in pair.steps():
        a, b, precision = first.moments, second.moments, pair.precision(step)
        if a is None or b is None or (first.skipped and second.skipped):
            continue
        if not all(map(math.isfinite, (*a, *b))):
            if all(map(math.isfinite, a)) or all(map(math.isfinite, b)):
                yield StepMismatch(step, "gradient", math.inf)
            continue
        # Where one run edits and the other's rule does the same, only the sum of both shows it.
        starts = (a.before, b.before) if not rescaled else (last[0].after, last[1].after) if last else (a.before,) * 2
        grown = a.after - starts[0], b.after - starts[1]
        size, weights, last = math.sqrt(max(a.gradient, b.gradient)), math.sqrt(a.before), (a, b)
        largest, loss = max(largest, size), max(_MEMORY * loss, abs(first.loss or 0))
        descent, growth = max(_MEMORY * descent, abs(a.descent)), max(_MEMORY * growth, abs(grown[0]))
        share = precision.step + precision.floor * largest / (size or largest or 1)

        gradient_gap = max(
            abs(math.sqrt(a.gradient) - math.sqrt(b.gradient)), abs(a.alignment - b.alignment) / (weights or 1)
        )
        descent_gap, growth_gap = abs(a.descent - b.descent), abs(grown[0] - grown[1])
        known_rules = pair.a.config(step).builtin and pair.b.config(step).builtin and not rescaled
        if step < (pair.divergence_step or 0):
            continue
        loss_gap = abs((first.loss or 0) - (second.loss or 0)) / (loss or 1)
        if first.gradient and second.gradient and losses_comparable and loss_gap > share:
            # A clip can hide that the loss has been scaled. The gradient's norm before it still shows that.
            gradient_gap = max(gradient_gap, size * abs(1 - second.gradient[0] / (first.gradient[0] or 1)))
        if not rescaled and gradient_gap > share * size:
            if losses_comparable and loss_gap > share:
                yield StepMismatch(step, "loss", loss_gap)
            else:
                yield StepMismatch(step, "gradient", gradient_gap / size)
        elif not rescaled and descent_gap > 3 * share * descent + precision.stored * weights * size:
            yield StepMismatch(step, "update", descent_gap / (descent or 1))
        elif not known_rules and growth_gap > _growth_limit(precision, share, growth, a):
            yield StepMismatch(step, "update", growth_gap / (growth or 1))


def _growth_limit(precision: Precision, share: float, growth: float, moments: Moments) -> float:
    """Adam blows up a gradient that is all rounding error, such as a bias's before a normalisation. That shows in the
    weights' growth and not in the descent, so torch's own rules are judged by their settings and their descent."""
    return 10 * share * growth + precision.stored * moments.before


def _in_losses(pair: Pair) -> Iterator[StepMismatch]:
    """A trace of format 1 holds nothing else to go by."""
    widest, scale, comparable = 0.0, 0.0, _losses_comparable(pair)
    for step, a, b in pair.steps():
        if comparable and a.loss is not None and b.loss is not None:
            scale, precision = max(abs(a.loss), _MEMORY * scale), pair.precision(step)
            apart = abs(a.loss - b.loss) / (scale or 1)
            if apart > max(precision.step, tolerances.LEAP * widest) or math.isnan(a.loss) != math.isnan(b.loss):
                yield StepMismatch(step, "loss", apart)
            widest = max(widest, apart)


def _losses_comparable(pair: Pair) -> bool:
    """Not so if one run adds a constant to its loss, or scales it."""
    a, b = pair.a.steps[0].loss, pair.b.steps[0].loss
    return a is not None and b is not None and math.isclose(a, b, rel_tol=10 * pair.precision(1).step)


def is_sudden(pair: Pair) -> bool:
    """Whether the weights part at a step that both runs compute as they did earlier ones, which agreed in each bit.

    Rounding needs some other order of operations to come from. Here there is none to be seen.
    """
    step = pair.divergence_step or 0
    if step <= 3 or not pair.checks_gradients:
        return False
    for _, a, b in list(pair.steps())[: step - 1]:
        if a.moments != b.moments or a.loss != b.loss:
            return False
    a, b = pair.a.steps[step - 1], pair.b.steps[step - 1]
    configs = pair.a.config(step), pair.b.config(step)
    rules = [(config.builtin, config.implementation, [group.lr for group in config.groups]) for config in configs]
    if pair.a.rows(a).tobytes() != pair.b.rows(b).tobytes() or rules[0] != rules[1] or (a.edit and b.edit):
        return False
    # Two ways of clipping differ only once they bite.
    clipped = all(s.gradient and not math.isclose(*s.gradient[:2], rel_tol=tolerances.SETTING) for s in (a, b))
    routines = [[(s.program, s.rows, s.passes) for s in trace.steps[:step]] for trace in (pair.a, pair.b)]
    texts = {program.text for trace in (pair.a, pair.b) if (program := trace.program(step))}
    return not clipped and len(texts) == 1 and all(own[-1] in own[:-1] for own in routines)


def _beyond_tipped_relus(pair: Pair, found: list[StepMismatch]) -> Iterator[StepMismatch]:
    """Now and then, rounding tips a ReLU the other way: the loss agrees and the gradient does not. In lockstep, that
    ends at the next checkpoint. Leave out such stretches, as long as they are rare and nothing else marks them."""
    ends = sorted({checkpoint.step for trace in (pair.a, pair.b) for checkpoint in trace.checkpoints})
    starts = [next(group) for _, group in groupby(found, key=lambda mismatch: sum(end < mismatch.step for end in ends))]
    for mismatch in starts:
        if len(starts) > 1 + len(ends) // 20 or not _may_be_tipped_relu(pair, mismatch):
            yield mismatch


def _may_be_tipped_relu(pair: Pair, mismatch: StepMismatch) -> bool:
    step = mismatch.step
    for trace in (pair.a, pair.b):
        program, record = trace.program(step), trace.steps[step - 1]
        is_new = not any(earlier.program == record.program for earlier in trace.steps[: step - 1])
        is_touched = record.gradient and not any(earlier.gradient for earlier in trace.steps[: step - 1])
        hooked = any(trace.snapshots[k].load()[0].hooked is not None for k in trace.snapshot_steps()[-1:])
        if not program or not program.has_gradient_jumps or is_new or is_touched or hooked:
            return False
    return mismatch.stage == "gradient" and mismatch.gap < 0.5


def same_update(pair: Pair, step: int) -> bool:
    """Whether a step was kept in full, and left the weights alike but for rounding."""
    if (tensors := pair.tensors(step, "before", "after")) is None:
        return False
    (before, _), (of_a, of_b) = tensors
    return gap(of_a - before, of_b - before) <= _limit(pair, step) + _noise(pair, step, before, of_a - before)


def _in_snapshots(pair: Pair, step: int, rescaled: bool) -> StepMismatch | None:
    """Compare a step value by value. Sums, which is all that other steps keep, miss a difference that cancels."""
    if (tensors := pair.tensors(step, "gradient")) is None or same_update(pair, step):
        return None
    programs = [program for trace in (pair.a, pair.b) if (program := trace.program(step))]
    limit = _limit(pair, step) * (
        tolerances.TIPPED if any(p.has_gradient_jumps for p in programs) and _same_loss(pair, step) else 1
    )
    distance = gap(*tensors[0])
    if distance > min(limit, 0.5) and not rescaled:
        return StepMismatch(step, "gradient" if _same_loss(pair, step) else "loss", distance)
    return StepMismatch(step, "update", size) if (size := _update_gap(pair, step, rescaled)) else None


def _same_loss(pair: Pair, step: int) -> bool:
    of_a, of_b = pair.a.steps[step - 1].loss, pair.b.steps[step - 1].loss
    return of_a is None or of_b is None or math.isclose(of_a, of_b, rel_tol=pair.precision(step).step)


def _limit(pair: Pair, step: int) -> float:
    """Once rounding has parted the weights, it also shows in the gradients, and some rules magnify it."""
    return pair.precision(step).step * (
        1 if step <= max(pair.divergence_step or 0, 1) else tolerances.DRIFT_IN_GRADIENTS
    )


def _noise(pair: Pair, step: int, weights: Array, change: Array) -> float:
    """The share of a change that may come from rounding the weights that it is added to."""
    return 2 * pair.precision(step).stored * float(np.linalg.norm(weights) / (np.linalg.norm(change) or 1))


def _update_gap(pair: Pair, step: int, rescaled: bool) -> float | None:
    """The gradients agree. Return how far apart the updates are, if that is more than rounding."""
    before, gradient, after = pair.tensors(step, "before", "gradient", "after") or []
    change, limit = (after[0] - before[0], after[1] - before[1]), _limit(pair, step)
    # Adam scales up a gradient that is all rounding error, such as a bias's before batch normalisation.
    error = np.abs(gradient[0]).max() * limit if rescaled else 10 * np.abs(gradient[0] - gradient[1]) / limit
    solid = (np.abs(gradient[0]) > error) | (not gap(*gradient))
    if "LBFGS" in pair.a.config(step).rule and gap(*gradient):  # it goes on from this gradient through many more
        return None
    size = gap(change[0][solid], change[1][solid])
    return size if size > 3 * limit + _noise(pair, step, before[0], change[0]) else None
