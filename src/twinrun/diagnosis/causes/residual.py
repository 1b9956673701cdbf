"""Where the weights part and no check has said why: is it rounding, and if not, which stage differs first?"""

import math

import numpy as np
from numpy.typing import NDArray

from twinrun.diagnosis.findings import Candidate
from twinrun.diagnosis.operations import Difference
from twinrun.diagnosis.pair import EPSILON, Pair, both, factor_between, gap


def suspect_steps(pair: Pair) -> list[int]:
    """The steps to look at closely: where the weights part, and where the losses leap apart."""
    if pair.divergence_step is None:
        return []
    first = max(pair.divergence_step, 1)
    steps = {first, *range(first, min(3, pair.common) + 1)}
    if leap := _leap(pair):
        steps |= {leap - 1, leap}
    return sorted(step for step in steps if step >= first)


def _leap(pair: Pair) -> int | None:
    """Rounding errors grow step by step. A thousandfold jump at once is something else."""
    widest, scale = 1e-7, 0.0
    for step, a, b in pair.steps():
        if a.loss is None or b.loss is None:
            continue
        scale = max(abs(a.loss), 0.9 * scale)
        distance = abs(a.loss - b.loss) / (scale or 1)
        if step == 1 and distance > 1e-3:
            return None  # the losses are not on one scale
        if distance > max(1e-4, 1000 * widest):
            return step
        widest = max(widest, distance)
    return None


def same_update(pair: Pair, step: int) -> bool:
    """Whether a step was kept in full, and moved the weights alike but for rounding."""
    if (tensors := pair.tensors(step, "before", "after")) is None:
        return False
    before, after = tensors
    change = after[0] - before[0], after[1] - before[1]
    return gap(*change) <= 0.3 * _tolerance(pair, step) + _noise(before[0], change[0])


def _tolerance(pair: Pair, step: int) -> float:
    """Once rounding has parted the weights, it also shows in the gradients, and some rules magnify it."""
    return pair.tolerance(step) * (1 if step <= max(pair.divergence_step or 0, 1) else 30)


def _noise(weights: NDArray[np.float64], change: NDArray[np.float64]) -> float:
    """The share of a change that may come from rounding the weights that it is added to."""
    return 2 * EPSILON * float(np.linalg.norm(weights) / (np.linalg.norm(change) or 1))


def examine(pair: Pair, step: int, rescaled: bool) -> Candidate | None:
    """Return None if this step differs by rounding alone. `rescaled`: scalings that cancel have been found."""
    edited = _edited(pair, step)
    if (tensors := pair.tensors(step, "before", "gradient")) is None:
        return edited or _without_snapshots(pair, step)
    before, gradient = tensors
    tolerance = _tolerance(pair, step)
    if edited and gap(*before) > 0.01 * tolerance:
        return edited
    if same_update(pair, step):
        return None
    if gap(*gradient) > tolerance and not (rescaled and factor_between(*gradient, tolerance)):
        return _other_gradient(pair, step, gap(*gradient)) if gap(*before) < 1e-5 else None
    return _other_update(pair, step, rescaled)


def _edited(pair: Pair, step: int) -> Candidate | None:
    edits = [(name, edit.location) for name, trace in pair.sides if (edit := trace.steps[step - 1].edit)]
    if len(edits) != 1:
        return None
    message = f"Before update {step:,}, {edits[0][0]} changes its weights outside any update."
    found = ("edited", "not edited") if edits[0][0] == "A" else ("not edited", "edited")
    return Candidate("unexplained", step, message, edits, found)


def _other_update(pair: Pair, step: int, rescaled: bool) -> Candidate | None:
    """The gradients agree, and the updates do not."""
    before, gradient, after = pair.tensors(step, "before", "gradient", "after") or []
    change = after[0] - before[0], after[1] - before[1]
    tolerance = 3 * _tolerance(pair, step) + _noise(before[0], change[0])
    ours, theirs = pair.a.config(step), pair.b.config(step)
    # Adam scales up a gradient that is all rounding error, such as a bias's before batch normalisation.
    solid = np.abs(gradient[0]) > (
        1e-4 * np.abs(gradient[0]).max() if rescaled else 1e5 * np.abs(gradient[0] - gradient[1])
    )
    solid |= not gap(*gradient)
    searches = "LBFGS" in ours.rule  # it goes on from this gradient through many more
    if gap(change[0][solid], change[1][solid]) <= tolerance or (searches and gap(*gradient)):
        return None

    sizes, locations = (
        (float(np.linalg.norm(change[0])), float(np.linalg.norm(change[1]))),
        both(ours.location, theirs.location),
    )
    facts = f"From the same gradient, update {step:,} moves the weights by {sizes[1]:.4g} in B and {sizes[0]:.4g} in A."
    if ours.builtin and theirs.builtin:
        if step == 1 or rescaled:
            return Candidate("unexplained", step, facts, locations, sizes)
        return Candidate(
            "optimizer_state", step, f"{facts} The settings agree, so the state does not.", locations, sizes
        )
    # In its first steps, a rule with momentum or bias correction differs from another by just a factor.
    if step > 2 and "SGD" not in (ours.rule, theirs.rule) and (factor := factor_between(*change, tolerance)):
        return Candidate("learning_rate", step, f"{facts} B's step is {factor:.4g} times A's.", locations, sizes)
    return Candidate("optimizer", step, f"{facts} The update rules differ.", locations, sizes)


def _other_gradient(pair: Pair, step: int, distance: float) -> Candidate:
    ours, theirs = (found[0] for trace in (pair.a, pair.b) if (found := trace.snapshot(step)))
    same_loss = math.isclose(ours.loss or 0, theirs.loss or math.nan, rel_tol=pair.tolerance(step))
    losses = ours.loss, theirs.loss
    facts = (
        f"At update {step:,} the {'loss agrees, but the ' * same_loss}gradients differ by {distance:.2g} of their size."
    )
    alterations = [
        (name, location) for name, location in (("B", theirs.hooked), ("A", ours.hooked)) if location is not None
    ]
    for name, trace in pair.sides[::-1]:
        record = trace.steps[step - 1]
        alterations += (
            [(name, record.gradient_location)] if record.gradient and record.gradient[0] != record.gradient[1] else []
        )
    if same_loss and alterations:
        return Candidate("gradient_transform", step, f"{facts} {alterations[0][0]} alters them.", alterations, losses)
    if difference := Difference(ours.values, theirs.values):
        return Candidate("unexplained", step, f"{facts} {difference}", difference.locations, losses)
    programs = pair.a.program(step), pair.b.program(step)
    locations = both(*((p.backward_location if same_loss else p.loss_location) if p else "" for p in programs))
    first = "the backward pass" if same_loss else f"the loss, {theirs.loss} in B and {ours.loss} in A"
    return Candidate("unexplained", step, f"{facts} The first thing to differ is {first}.", locations, losses)


def _without_snapshots(pair: Pair, step: int) -> Candidate | None:
    """A saved trace cannot be rerun, so the following losses must show whether the difference is real."""
    following = [(a.loss, b.loss) for k, a, b in pair.steps() if step <= k <= step + 2]
    near = [(a, b) for a, b in following if a is not None and b is not None]
    if len(near) > 1 and all(math.isclose(a, b, rel_tol=0.1 * pair.tolerance(step)) for a, b in near):
        return None
    message = f"The weights part at update {step:,}, which was not kept in full. Diff the scripts to see more."
    locations = both(*(p.backward_location if p else "" for p in (pair.a.program(step), pair.b.program(step))))
    return Candidate("unexplained", step, message, locations, following[-1])
