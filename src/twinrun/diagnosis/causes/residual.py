"""Where the weights part and no check has said why: is it rounding, and if not, which stage differs first?"""

import math

import numpy as np
from numpy.typing import NDArray

from twinrun.diagnosis.causes.model import describe, first_difference
from twinrun.diagnosis.findings import Candidate
from twinrun.diagnosis.pair import EPSILON, Pair, both, factor_between, gap


def suspect_steps(pair: Pair) -> list[int]:
    """The steps to look at closely: where the weights part, and where the losses leap apart."""
    if pair.parting is None:
        return []
    first = max(pair.parting, 1)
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
    return pair.tolerance(step) * (1 if step <= max(pair.parting or 0, 1) else 30)


def _noise(weights: NDArray[np.float64], change: NDArray[np.float64]) -> float:
    """The share of a change that may come from rounding the weights that it is added to."""
    return 2 * EPSILON * float(np.linalg.norm(weights) / (np.linalg.norm(change) or 1))


def examine(pair: Pair, step: int, settled_factor: bool) -> Candidate | None:
    """Return None if this step differs by rounding alone. `settled_factor`: scalings that cancel were found."""
    a, b = pair.a.steps[step - 1], pair.b.steps[step - 1]
    if (a.edit is None) != (b.edit is None) and step >= (pair.parting or 0):
        name, site = ("A", a.edit) if b.edit is None else ("B", b.edit)
        message = f"Before update {step:,}, {name} changes its weights outside any update."
        edited = Candidate("unexplained", step, message, [(name, site or "")], (a.edit is not None, b.edit is not None))
    else:
        edited = None
    tensors = pair.tensors(step, "before", "gradient", "after")
    if tensors is None:
        return edited or _without_snapshots(pair, step)
    before, gradient, after = tensors
    change = after[0] - before[0], after[1] - before[1]
    tolerance, noise = _tolerance(pair, step), _noise(before[0], change[0])
    if edited and gap(*before) > 0.01 * tolerance:
        return edited
    if same_update(pair, step):
        return None
    if gap(*gradient) > tolerance and not (settled_factor and factor_between(*gradient, tolerance)):
        return _other_gradient(pair, step, gap(*gradient)) if gap(*before) < 1e-5 else None

    ours, theirs = pair.a.setup(step), pair.b.setup(step)
    sites = both(ours.site, theirs.site)
    # Adam scales up a gradient that is all rounding error, such as a bias's before batch normalisation.
    solid = (
        np.abs(gradient[0] - gradient[1]) <= 1e-5 * np.abs(gradient[0])
        if not settled_factor
        else np.abs(gradient[0]) > 1e-4 * np.abs(gradient[0]).max()
    )
    solid &= gradient[0] != 0 if gap(*gradient) else True
    if gap(change[0][solid], change[1][solid]) <= 3 * tolerance + noise or "LBFGS" in ours.rule and gap(*gradient):
        return None
    sizes = float(np.linalg.norm(change[0])), float(np.linalg.norm(change[1]))
    facts = f"From the same gradient, update {step:,} moves the weights by {sizes[1]:.4g} in B and {sizes[0]:.4g} in A."
    if ours.builtin and theirs.builtin:
        if step == 1 or settled_factor:
            return Candidate("unexplained", step, facts, sites, sizes)
        return Candidate(
            "optimizer_state", step, f"{facts} The rule and its settings agree, so its state does not.", sites, sizes
        )
    if (factor := factor_between(*change, tolerance + noise)) and "SGD" not in (ours.rule, theirs.rule) and step > 2:
        return Candidate("learning_rate", step, f"{facts} B's step is {factor:.4g} times A's.", sites, sizes)
    return Candidate("optimizer", step, f"{facts} The update rules differ.", sites, sizes)


def _other_gradient(pair: Pair, step: int, distance: float) -> Candidate:
    snapshots = [found[0] for trace in (pair.a, pair.b) if (found := trace.snapshot(step))]
    losses = snapshots[0].loss, snapshots[1].loss
    same_loss = losses[0] is not None and losses[1] is not None and math.isclose(*losses, rel_tol=pair.tolerance(step))  # type: ignore[arg-type]
    facts = f"At update {step:,} the {'loss agrees, but the ' if same_loss else ''}gradients differ by {distance:.2g} of their size."
    hooks = [
        (name, snapshot.hooked) for name, snapshot in zip("AB", snapshots, strict=True) if snapshot.hooked is not None
    ]
    touched = [
        (name, t.steps[step - 1].gradient_site)
        for name, t in pair.sides
        if (g := t.steps[step - 1].gradient) and g[0] != g[1]
    ]
    if same_loss and (hooks or touched):
        message = (
            f"{facts} {(hooks or touched)[-1][0]} alters them {'with a hook' if hooks else 'after the backward pass'}."
        )
        return Candidate("gradient_transform", step, message, (hooks or touched)[::-1], losses)
    difference = first_difference(snapshots[0].values, snapshots[1].values)
    if difference:
        sites = both(*(value.site if value else "" for value in difference))
        return Candidate("unexplained", step, f"{facts} {describe(difference)}", sites, losses)
    programs = pair.a.program(step), pair.b.program(step)
    sites = both(*((p.backward_site if same_loss else p.loss_site) if p else "" for p in programs))
    first = "the backward pass" if same_loss else f"the loss, {losses[1]} in B and {losses[0]} in A"
    return Candidate("unexplained", step, f"{facts} The first thing to differ is {first}.", sites, losses)


def _without_snapshots(pair: Pair, step: int) -> Candidate | None:
    """A saved trace cannot be rerun, so the following losses must show whether the difference is real."""
    near = [
        (a.loss, b.loss)
        for k, a, b in pair.steps()
        if step <= k <= step + 2 and a.loss is not None and b.loss is not None
    ]
    if len(near) > 1 and all(math.isclose(a, b, rel_tol=0.1 * pair.tolerance(step)) for a, b in near):
        return None
    message = (
        f"The weights part at update {step:,}, which was not kept in full. Diff the scripts themselves to see more."
    )
    programs = pair.a.program(step), pair.b.program(step)
    return Candidate(
        "unexplained",
        step,
        message,
        both(*(p.backward_site if p else "" for p in programs)),
        near[0] if near else (None, None),
    )
