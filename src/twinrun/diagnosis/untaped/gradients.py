"""What is done to a gradient after the backward pass, judged by its norms."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from twinrun.diagnosis.checks.gradients import changed_gradients
from twinrun.diagnosis.facts import DATA, Fact, both
from twinrun.diagnosis.pair import Pair
from twinrun.diagnosis.tolerances import ESTIMATE
from twinrun.recording.trace import Trace

_CLIPS_NORM, _CLIPS_VALUES = "clips the gradient's norm to {:.5g}", "clips each gradient to {:.5g}"
_SCALES, _ALTERS, _LEAVES = "scales the gradient by {:.5g}", "alters the gradient", "leaves the gradient as it is"


@dataclass(frozen=True)
class _Transform:
    """What a script does to its gradients, judged by the effect."""

    action: str = _LEAVES
    number: float = 0
    step: int | None = None  # the first with an effect
    location: str = ""

    def may_lie_idle_in(self, trace: Trace) -> bool:
        """The same clip may bite in one run only, once their weights have parted."""
        measure = {_CLIPS_NORM: 1, _CLIPS_VALUES: 2}.get(self.action)
        return measure is not None and all(s.gradient and s.gradient[measure] <= self.number for s in trace.steps)


def gradient_transform(pair: Pair) -> Iterator[Fact]:
    a, b = _transform(pair.a), _transform(pair.b)
    # A limit shows in the gradient to the last digits, less what clip_grad_norm_ adds to the norm against 0.
    same = a.action == b.action and math.isclose(a.number, b.number, rel_tol=pair.precision(1).step)
    if same or (not b.step and a.may_lie_idle_in(pair.b)) or (not a.step and b.may_lie_idle_in(pair.a)):
        return
    step = min(transform.step for transform in (a, b) if transform.step)
    values = a.action.format(a.number), b.action.format(b.number)
    message = f"After the backward pass, B {values[1]}, and A {values[0]}. That first tells at update {step:,}."
    yield Fact("gradient_transform", step, message, both(a.location, b.location), values)


def reduction(pair: Pair) -> Iterator[Fact]:
    """With the same loss, the gradient that several ranks combine is a multiple of the other run's."""
    step = max(pair.divergence_step or 0, 1)
    a, b = pair.a.steps[step - 1], pair.b.steps[step - 1]
    limit, (side, trace) = pair.precision(step).step, pair.sides[pair.b.ranks > 1]
    if trace.ranks == 1 or not (a.moments and b.moments and a.moments.gradient and a.loss and b.loss):
        return
    factor = math.sqrt(b.moments.gradient / a.moments.gradient)
    size = math.sqrt(b.moments.before * b.moments.gradient)
    is_parallel = abs(b.moments.alignment - factor * a.moments.alignment) <= limit * size
    if math.isclose(a.loss, b.loss, rel_tol=limit) and is_parallel and abs(factor - 1) > limit:
        message = (
            f"At update {step:,} the losses agree, but B's gradient is {factor:.4g} times A's. {side} combines it from "
            f"{trace.ranks} ranks: see whether they sum or average."
        )
        places = [(side, program.backward_location if (program := trace.program(step)) else "")]
        yield Fact("gradient_transform", step, message, places, (1, factor), follows=DATA)


def _transform(trace: Trace) -> _Transform:
    effects = changed_gradients(trace)
    if not effects:
        return _Transform()
    step = min(effects)
    before, after, largest = np.array(list(effects.values())).T
    constants = {_CLIPS_NORM: after, _CLIPS_VALUES: largest, _SCALES: after / np.maximum(before, 1e-300)}
    if len(effects) == 1 and float(f"{largest[0]:.3g}") == round(largest[0], 7):  # the round number is the limit
        del constants[_CLIPS_NORM]
    for action, numbers in constants.items():
        if np.ptp(numbers) <= ESTIMATE * numbers.max():
            return _Transform(action, float(np.median(numbers)), step, trace.steps[step - 1].gradient_location)
    return _Transform(_ALTERS, 0, step, trace.steps[step - 1].gradient_location)
