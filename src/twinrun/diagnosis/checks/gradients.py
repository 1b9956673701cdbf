"""Between the backward pass and the update: gradients that are left over, cleared or clipped."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from twinrun.diagnosis.facts import Fact, both, by_side
from twinrun.diagnosis.pair import Pair
from twinrun.diagnosis.tolerances import STORED
from twinrun.recording.trace import Trace


def stale_gradients(pair: Pair) -> Iterator[Fact]:
    for step, a, b in pair.steps():
        empty = [not trace.updated(step) and trace.config(step).builtin for trace in (pair.a, pair.b)]
        if a.stale != b.stale:
            yield _misused(pair, step, b.stale, "adds to gradients that are left over from before")
            return
        if empty[0] != empty[1]:
            fact = _misused(pair, step, empty[1], "has no gradients: they were cleared first, or never computed")
            yield replace(fact, follows=frozenset({"dropped_samples"}))
            return


def misplaced_clearing(pair: Pair) -> Iterator[Fact]:
    """An update that seems to have other rows, because of where its gradients are cleared."""
    usual = {name: _usual_backward_locations(trace) for name, trace in pair.sides}
    for step, a, b in pair.steps():
        if a.rows == b.rows:
            continue
        if a.rows + a.discarded == b.rows + b.discarded:
            yield _misused(pair, step, b.rows < a.rows, "clears its earlier batches' gradients before it uses them")
            return
        name, trace = pair.sides[b.rows > a.rows]
        program = trace.program(step)
        is_usual = program and program.backward_location in usual[name]
        if program and is_usual and (extra := set(program.backward_locations) - usual[name]):
            problem = "adds to gradients left over from a backward pass outside training"
            yield _misused(pair, step, name == "B", problem, sorted(extra))
            return


def _usual_backward_locations(trace: Trace) -> set[str]:
    """Those that serve at least half as many steps as the commonest."""
    counts = Counter(
        location
        for s in trace.steps
        if s.program >= 0
        for location in set(trace.programs[s.program].backward_locations)
    )
    return {location for location, count in counts.items() if 2 * count >= max(counts.values())}


def _misused(pair: Pair, step: int, in_b: bool, problem: str, first: Sequence[str] = ()) -> Fact:
    name, trace = pair.sides[in_b]
    program = trace.program(step)
    places = [
        (name, location) for location in (*first, program.backward_location if program else trace.config(step).location)
    ]
    values = by_side(name, problem, "uses its own gradients")
    return Fact("stale_gradients", step, f"In {name}, update {step:,} {problem}.", places, values)


def clipping(pair: Pair) -> Iterator[Fact]:
    """The limits that the runs give torch's functions for clipping. One that clips by hand has only its tape."""
    limits = [" and ".join(dict.fromkeys(trace.ending.clips.values())) for trace in (pair.a, pair.b)]
    steps = [min(changed_gradients(trace), default=None) for trace in (pair.a, pair.b)]
    clips_by_hand = any(step and not limit for step, limit in zip(steps, limits, strict=True))
    if limits[0] == limits[1] or clips_by_hand or not any(steps):
        return
    step = min(filter(None, steps))
    a, b = (limit or "leaves the gradient as it is" for limit in limits)
    places = both(*(next(iter(trace.ending.clips), "") for trace in (pair.a, pair.b)))
    message = f"After the backward pass, B {b}, and A {a}. That first tells at update {step:,}."
    yield Fact("gradient_transform", step, message, places, (a, b))


def changed_gradients(trace: Trace) -> dict[int, Sequence[float]]:
    """Return the norms of each step whose gradient has another at its update than after its backward pass."""
    changed: dict[int, Sequence[float]] = {}
    for step, record in enumerate(trace.steps, start=1):
        if record.gradient and not record.skipped:
            before, after, _ = record.gradient
            if after and abs(before - after) > STORED * before:
                changed[step] = record.gradient
    return changed
