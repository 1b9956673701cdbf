"""The runs differ by more than rounding at some step, and no check has said why. Which stage differs first?"""

import math

import numpy as np
from numpy.typing import NDArray

from twinrun.diagnosis.causes.operands import other_operand
from twinrun.diagnosis.closeness import Breach
from twinrun.diagnosis.facts import AlteredGradient, Fact, OtherHandRule, OtherState, OtherStepLength, Unexplained
from twinrun.diagnosis.operations import Difference
from twinrun.diagnosis.pair import Pair, both, factor_between, gap

_KINK = 100  # times the usual limit: what a few ReLUs, tipped the other way, do to the gradient of a large model


def same_update(pair: Pair, step: int) -> bool:
    """Whether a step was kept in full, and left the weights alike but for rounding."""
    if (tensors := pair.tensors(step, "before", "after")) is None:
        return False
    (before, _), (ours, theirs) = tensors
    return gap(ours - before, theirs - before) <= _limit(pair, step) + _noise(pair, step, before, ours - before)


def breach_in_snapshots(pair: Pair, step: int, rescaled: bool) -> Breach | None:
    """Compare a step value by value. Sums, which is all that other steps keep, miss a difference that cancels."""
    if (tensors := pair.tensors(step, "gradient")) is None or same_update(pair, step):
        return None
    programs = [program for trace in (pair.a, pair.b) if (program := trace.program(step))]
    limit = _limit(pair, step) * (_KINK if any(p.has_kinks for p in programs) and _same_loss(pair, step) else 1)
    distance = gap(*tensors[0])
    if distance > min(limit, 0.5) and not rescaled:
        return Breach(step, "gradient" if _same_loss(pair, step) else "loss", distance)
    return Breach(step, "update", size) if (size := _update_gap(pair, step, rescaled)) else None


def explain(pair: Pair, breach: Breach, gradual: bool) -> Fact:
    check = _other_update if breach.stage == "update" else other_operand
    if not gradual and (fact := check(pair, breach.step)):
        return fact
    step, records = breach.step, (pair.a.steps[breach.step - 1], pair.b.steps[breach.step - 1])
    ours, theirs = (found[0] if (found := trace.snapshot(step)) else None for trace in (pair.a, pair.b))
    losses = records[0].loss, records[1].loss
    alterations = [(name, s.hooked) for name, s in (("B", theirs), ("A", ours)) if s and s.hooked is not None]
    touched = [(name, r.gradient_location) for name, r in zip("AB", records, strict=True) if r.gradient]
    # Clipping in both runs is no suspect, as the check on it has passed.
    alterations += touched if len({location for _, location in touched}) == 1 == len(touched) else []
    if breach.stage == "gradient" and _same_loss(pair, step) and alterations and not gradual:
        return AlteredGradient(step=step, places=alterations, values=losses, side=alterations[0][0], gap=breach.gap)
    difference = Difference(ours.values, theirs.values) if ours and theirs and breach.stage != "update" else None
    lines = []
    for trace in (pair.a, pair.b):
        program, config = trace.program(step), trace.config(step)
        in_pass = program and (program.loss_location if breach.stage == "loss" else program.backward_location)
        lines.append(in_pass if in_pass and breach.stage != "update" else config.location)
    return Unexplained(
        step=step,
        places=(difference.places if difference else []) + both(*lines),
        values=losses,
        modules=difference.modules if difference else (),
        stage=breach.stage,
        gap=breach.gap,
        calls=difference.calls if difference else None,
        gradual=gradual,
    )


def _same_loss(pair: Pair, step: int) -> bool:
    ours, theirs = pair.a.steps[step - 1].loss, pair.b.steps[step - 1].loss
    return ours is None or theirs is None or math.isclose(ours, theirs, rel_tol=pair.precision(step).step)


def _limit(pair: Pair, step: int) -> float:
    """Once rounding has parted the weights, it also shows in the gradients, and some rules magnify it."""
    return pair.precision(step).step * (1 if step <= max(pair.divergence_step or 0, 1) else 10)


def _noise(pair: Pair, step: int, weights: NDArray[np.float64], change: NDArray[np.float64]) -> float:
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


def _other_update(pair: Pair, step: int) -> Fact | None:
    # L-BFGS takes more gradients within its step, which are not recorded.
    if (tensors := pair.tensors(step, "before", "after")) is None or "LBFGS" in pair.a.config(step).rule:
        return None
    before, after = tensors
    change, ours, theirs = (after[0] - before[0], after[1] - before[1]), pair.a.config(step), pair.b.config(step)
    sizes = float(np.linalg.norm(change[0])), float(np.linalg.norm(change[1]))
    places = both(ours.location, theirs.location)
    if ours.builtin and theirs.builtin:
        return OtherState(step=step, places=places, values=sizes) if step > 1 else None
    # In its first steps, a rule with momentum or bias correction differs from another by just a factor.
    limit = 3 * _limit(pair, step) + _noise(pair, step, before[0], change[0])
    if step > 2 and "SGD" not in (ours.rule, theirs.rule) and factor_between(*change, limit):
        return OtherStepLength(step=step, places=places, values=sizes)
    return OtherHandRule(step=step, places=places, values=sizes)
