"""Between the backward pass and the update: gradients that are left over, cleared, clipped or scaled."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from twinrun.diagnosis.findings import Candidate
from twinrun.diagnosis.pair import Pair, both
from twinrun.trace.trace import Trace

_CLIPS_NORM, _CLIPS_VALUES, _SCALES = "clips the gradient's norm to", "clips each gradient to", "scales the gradient by"


def stale_gradients(pair: Pair) -> Iterator[Candidate]:
    for step, a, b in pair.steps():
        empty = [not trace.updated(step) and trace.config(step).builtin for trace in (pair.a, pair.b)]
        if a.stale != b.stale:
            yield _misused(pair, step, b.stale, "adds to gradients that are left over from before")
            return
        if empty[0] != empty[1]:
            yield _misused(pair, step, empty[1], "has no gradients: they were cleared first, or never computed")
            return


def other_batches(pair: Pair) -> Candidate | None:
    """An update that seems to have other rows, because of where its gradients are cleared."""
    usual = [_usual_backward_locations(trace) for trace in (pair.a, pair.b)]
    for step, a, b in pair.steps():
        if a.rows == b.rows:
            continue
        if a.rows + a.discarded == b.rows + b.discarded:
            return _misused(pair, step, b.rows < a.rows, "clears its earlier batches' gradients before it uses them")
        in_b = b.rows > a.rows
        name, trace = pair.sides[in_b]
        program = trace.program(step)
        if (
            program
            and program.backward_location in usual[in_b]
            and (extra := set(program.backward_locations) - usual[in_b])
        ):
            candidate = _misused(pair, step, in_b, "adds to gradients left over from a backward pass outside training")
            return replace(candidate, locations=[(name, location) for location in extra] + candidate.locations)
    return None


def _usual_backward_locations(trace: Trace) -> set[str]:
    """Those that serve at least half as many steps as the commonest."""
    counts = Counter(
        location
        for s in trace.steps
        if s.program >= 0
        for location in set(trace.programs[s.program].backward_locations)
    )
    return {location for location, count in counts.items() if 2 * count >= max(counts.values())}


def _misused(pair: Pair, step: int, in_b: bool, problem: str) -> Candidate:
    name, trace = pair.sides[in_b]
    program, right = trace.program(step), "uses its own gradients"
    locations = [(name, program.backward_location if program else trace.config(step).location)]
    found = (right, problem) if in_b else (problem, right)
    return Candidate("stale_gradients", step, f"In {name}, update {step:,} {problem}.", locations, found)


@dataclass(frozen=True)
class _Transform:
    """What a script does to its gradients, judged by the effect."""

    action: str = "leaves the gradient as it is"
    number: float = 0
    step: int | None = None  # the first with an effect
    location: str = ""

    def __str__(self) -> str:
        return f"{self.action} {self.number:.4g}" if self.number else self.action

    @property
    def factor(self) -> float | None:
        return self.number if self.action == _SCALES else None if self.step else 1.0

    def may_lie_idle_in(self, trace: Trace) -> bool:
        """The same clip may bite in one run only, once their weights have parted."""
        measure = {_CLIPS_NORM: 1, _CLIPS_VALUES: 2}.get(self.action)
        return measure is not None and all(s.gradient and s.gradient[measure] <= self.number for s in trace.steps)


def gradient_transform(pair: Pair) -> Iterator[Candidate]:
    a, b = _transform(pair.a), _transform(pair.b)
    same = a.action == b.action and math.isclose(a.number, b.number, rel_tol=1e-3)
    if same or (not b.step and a.may_lie_idle_in(pair.b)) or (not a.step and b.may_lie_idle_in(pair.a)):
        return
    step = min(transform.step for transform in (a, b) if transform.step)
    message = f"After the backward pass, B {b}, and A {a}. That first tells at update {step:,}."
    factor = b.factor / a.factor if a.factor and b.factor else None
    yield Candidate("gradient_transform", step, message, both(a.location, b.location), (str(a), str(b)), factor=factor)


def _transform(trace: Trace) -> _Transform:
    touched = {step: record.gradient for step, record in enumerate(trace.steps, start=1) if record.gradient}
    effects = {
        step: norms for step, norms in touched.items() if norms[1] and abs(norms[0] - norms[1]) > 3e-7 * norms[0]
    }
    if not effects:
        return _Transform()
    step = min(effects)
    before, after, largest = np.array(list(effects.values())).T
    constants = {_CLIPS_NORM: after, _CLIPS_VALUES: largest, _SCALES: after / np.maximum(before, 1e-300)}
    if len(effects) == 1 and float(f"{largest[0]:.3g}") == round(largest[0], 7):  # the round number is the limit
        del constants[_CLIPS_NORM]
    for action, numbers in constants.items():
        if np.ptp(numbers) <= 1e-3 * numbers.max():
            return _Transform(action, float(np.median(numbers)), step, trace.steps[step - 1].gradient_location)
    return _Transform("alters the gradient", 0, step, trace.steps[step - 1].gradient_location)
