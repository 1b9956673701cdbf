"""What shows in the model without an experiment: its starting values, its precision, and a broadcast in its loss."""

import math
from collections.abc import Iterator

import numpy as np

from twinrun.diagnosis import tolerances
from twinrun.diagnosis.causes.values import summary
from twinrun.diagnosis.facts import (
    Agreement,
    Broadcast,
    Fact,
    OtherFirstLayer,
    OtherPrecision,
    OtherShapes,
    OtherStart,
    RearrangedStart,
    SkippedUpdates,
)
from twinrun.diagnosis.pair import Pair, both, gap, has_weights
from twinrun.recording.records import Weight

_ENOUGH_FOR_A_SPREAD = 64


def same_start(pair: Pair) -> Iterator[Agreement]:
    if pair.same_start:
        yield Agreement("initial weights")


def initial_weights(pair: Pair) -> Iterator[Fact]:
    if not pair.same_start and not pair.same_shapes and pair.sizes[0] != pair.sizes[1]:
        yield _other_shapes(pair)
        yield from _other_scale(pair)
        return
    partners = [(pair.a.weights[n], pair.b.weights[m]) for n, m in sorted(pair.partners.items())]
    differing = [(a, b) for a, b in partners if a.digest != b.digest]
    if pair.same_start:
        yield from _rearranged(pair, partners)
        # Weights that come into use after the runs have parted may be copies of trained ones.
        if not (differing := [(a, b) for a, b in differing if 2 < a.step == b.step <= (pair.divergence_step or 0)]):
            return
    elif _only_precision(pair):
        return
    a, b = differing[0] if differing else (pair.a.weights[0], pair.b.weights[0])
    ours, theirs = (next((s for s in trace.seedings if "torch" in s.generator), None) for trace in (pair.a, pair.b))
    values: tuple[object, object] = (None, None)
    places = both(a.location, b.location)
    if by_seed := bool(ours and theirs and ours.seed != theirs.seed):
        assert ours and theirs
        values, places = (ours.seed, theirs.seed), both(ours.location, theirs.location)
    elif (start := pair.tensors(1, "before")) and (unequal := start[0][0] != start[0][1]).any():
        values = summary(start[0][0][unequal]), summary(start[0][1][unequal])
    yield OtherStart(
        step=a.step if pair.same_start else 0,
        places=places,
        values=values,
        modules=tuple(weight.name for _, weight in differing),
        differing=len(differing) or len(pair.b.weights),
        tensors=len(pair.b.weights),
        by_seed=by_seed,
    )


def _rearranged(pair: Pair, partners: list[tuple[Weight, Weight]]) -> Iterator[Fact]:
    """A port may lay its weights out in another way. That is a fault only if the first loss then differs."""
    ours, theirs = pair.a.steps[0].loss, pair.b.steps[0].loss
    if (
        not pair.has_moments
        or ours is None
        or theirs is None
        or math.isclose(ours, theirs, rel_tol=pair.precision(1).step)
    ):
        return
    for a, b in partners:
        if (a.shape, a.digest, a.dtype) == (b.shape, b.digest, b.dtype) and a.fingerprint != b.fingerprint:
            yield RearrangedStart(step=1, places=both(a.location, b.location), modules=(b.name,))
            return


def _only_precision(pair: Pair) -> bool:
    """Whether the starts differ by rounding; or one is drawn in double precision, which takes other random bits."""
    if not (start := pair.tensors(1, "before")):
        return False
    ours, theirs = start[0]
    single = [np.array_equal(values, values.astype(np.float32)) for values in (ours, theirs)]
    if not any(dtype(pair)):
        return gap(ours, theirs) < 2 * min(pair.precision(1).stored, tolerances.STORED)
    return gap(ours, theirs) < pair.precision(1).computed or single[0] != single[1]


def _other_shapes(pair: Pair) -> Fact:
    lone = [
        [weight for number, weight in enumerate(trace.weights) if number not in matched]
        for trace, matched in ((pair.a, set(pair.partners)), (pair.b, set(pair.partners.values())))
    ]
    a, b = (next(iter(side), None) for side in lone)
    widths = {math.prod(program.input_shape) for program in (pair.a.program(1), pair.b.program(1)) if program}
    fits_features = len(widths) == 2 and len(lone[0]) == len(lone[1]) == 1
    return (OtherFirstLayer if fits_features else OtherShapes)(
        step=int(fits_features),
        places=both(a.location if a else "", b.location if b else ""),
        values=pair.sizes,
        modules=tuple({weight.name: None for weight in (*lone[1], *lone[0])}),
        shapes=(a.shape if a else None, b.shape if b else None),
    )


def _other_scale(pair: Pair) -> Iterator[Fact]:
    """Another model shifts all draws, so its values differ anyway. Tensors of one shape should keep their scale."""
    ours, theirs = pair.a.snapshot(1), pair.b.snapshot(1)
    if not (ours and theirs and has_weights(ours[1]) and has_weights(theirs[1])):
        return
    for n, m in pair.partners.items():
        first, second = ours[1].get(f"before{n}", np.zeros(0)), theirs[1].get(f"before{m}", np.zeros(0))
        if min(first.size, second.size) >= _ENOUGH_FOR_A_SPREAD and first.ndim > 1:
            spreads, a, b = (float(first.std()), float(second.std())), pair.a.weights[n], pair.b.weights[m]
            if max(spreads) > 3 * min(spreads):
                values = f"spread {spreads[0]:.4g}", f"spread {spreads[1]:.4g}"
                places, count = both(a.location, b.location), len(pair.b.weights)
                yield OtherStart(
                    step=0, places=places, values=values, modules=(b.name,), differing=count, tensors=count
                )
                return


def dtype(pair: Pair) -> Iterator[Fact]:
    for n, m in pair.partners.items():
        a, b = pair.a.weights[n], pair.b.weights[m]
        if a.dtype and b.dtype and a.dtype != b.dtype:
            places, step = both(a.location, b.location), 1 if pair.same_start else 0
            yield OtherPrecision(
                step=step, places=places, values=(a.dtype, b.dtype), modules=(b.name,), of_weights=True
            )
            return
    for step, ours, theirs in pair.programs:
        if ours.dtypes and theirs.dtypes and ours.dtypes != theirs.dtypes:
            values = " and ".join(ours.dtypes), " and ".join(theirs.dtypes)
            places = both(ours.input_location, theirs.input_location)
            yield OtherPrecision(step=step, places=places, values=values, of_weights=False)
            return


def skipped_updates(pair: Pair) -> Iterator[Fact]:
    if step := next((step for step, a, b in pair.steps() if a.skipped != b.skipped), None):
        name, trace = pair.sides[pair.b.steps[step - 1].skipped]
        a, b = (sum(record.skipped for record in side.steps) for side in (pair.a, pair.b))
        program = trace.program(step)
        yield SkippedUpdates(
            step=step, places=[(name, program.backward_location if program else "")], values=(a, b), side=name
        )


def target_shape(pair: Pair) -> Iterator[Fact]:
    for step, a, b in pair.programs:
        if (a.broadcast is None) != (b.broadcast is None) and (broadcast := a.broadcast or b.broadcast):
            name, (prediction, target, location) = "A" if a.broadcast else "B", broadcast
            found = f"{prediction} against {target}", "matching shapes"
            values = found if name == "A" else (found[1], found[0])
            yield Broadcast(step=step, places=[(name, location)], values=values, side=name, shapes=(prediction, target))
            return
