"""The weights that the runs start from, and the precision in which they compute."""

import math
from collections.abc import Iterator

import numpy as np

from twinrun.diagnosis import tolerances
from twinrun.diagnosis.by_value.matching import gap
from twinrun.diagnosis.checks.randomness import other_seeds
from twinrun.diagnosis.facts import ANYTHING, Fact, both, named
from twinrun.diagnosis.pair import Pair, summary


def initial_weights(pair: Pair) -> Iterator[Fact]:
    if not (pair.a.weights and pair.b.weights):  # a run without a backward pass does not show its weights
        return
    if not pair.same_start and not pair.same_shapes and pair.sizes[0] != pair.sizes[1]:
        yield _other_shapes(pair)
        yield from _other_scale(pair)
        return
    partners = [(pair.a.weights[n], pair.b.weights[m]) for n, m in sorted(pair.partners.items())]
    differing = [(a, b) for a, b in partners if a.digest != b.digest]
    if pair.same_start:
        # Weights that come into use after the runs have parted may be copies of trained ones.
        if not (differing := [(a, b) for a, b in differing if 2 < a.step == b.step <= (pair.divergence_step or 0)]):
            return
    elif _only_precision(pair):
        return
    a, b = differing[0] if differing else (pair.a.weights[0], pair.b.weights[0])
    values: tuple[object, object] = (None, None)
    places, detail, names = both(a.location, b.location), "", tuple(weight.name for _, weight in differing)
    if seeds := other_seeds(pair):
        values, places, detail = seeds.values, seeds.places, f" {seeds.message}"
    elif (start := pair.tensors(1, "before")) and (unequal := start[0][0] != start[0][1]).any():
        values = summary(start[0][0][unequal]), summary(start[0][1][unequal])
        detail = f" They have {values[1]} in B, and {values[0]} in A." * (values[0] != values[1])
    count = "all" if len(differing) in (0, len(pair.b.weights)) else f"{len(differing)} of"
    which = f"{count} {len(pair.b.weights)} tensors{named(names, ', first {}', 1)}"
    message = f"The weights start from other values: {which}.{detail}"
    if pair.same_start:  # a model that is made in mid-run draws from wherever the generator stands by then
        yield Fact("initial_weights", a.step, message, places, values, names, follows=ANYTHING)
    else:
        yield Fact("initial_weights", 0, message, places, values, names)


def _only_precision(pair: Pair) -> bool:
    """Whether the starts differ by rounding; or one is drawn in double precision, which takes other random bits."""
    if not (start := pair.tensors(1, "before")):
        return False
    a, b = start[0]
    single = [np.array_equal(values, values.astype(np.float32)) for values in (a, b)]
    if not any(dtype(pair)):
        return gap(a, b) < 2 * min(pair.precision(1).stored, tolerances.STORED)
    return gap(a, b) < pair.precision(1).computed or single[0] != single[1]


def _other_shapes(pair: Pair) -> Fact:
    lone = [
        [weight for number, weight in enumerate(trace.weights) if number not in matched]
        for trace, matched in ((pair.a, set(pair.partners)), (pair.b, set(pair.partners.values())))
    ]
    a, b = (next(iter(side), None) for side in lone)
    shapes = [f"shape {weight.shape}" if weight else "no counterpart" for weight in (a, b)]
    names = tuple({weight.name: None for weight in (*lone[1], *lone[0])})
    message = (
        f"B uses {pair.sizes[1]:,} weights, and A {pair.sizes[0]:,}. The first tensor to differ has "
        f"{shapes[1]} in B and {shapes[0]} in A.{named(names, ' Without a match: {}.', 4)}"
    )
    places = both(a.location if a else "", b.location if b else "")
    widths = {math.prod(program.input_shape) for program in (pair.a.program(1), pair.b.program(1)) if program}
    if len(widths) == 2 and len(lone[0]) == len(lone[1]) == 1:  # the first layer only fits the number of features
        return Fact("architecture", 1, message, places, pair.sizes, names, follows=frozenset({"input_values"}))
    return Fact("architecture", 0, message, places, pair.sizes, names)


def _other_scale(pair: Pair) -> Iterator[Fact]:
    """Another model shifts all draws, so its values differ anyway. Matrices of one shape should keep their scale."""
    of_a, of_b = (kept[1] if (kept := trace.snapshot(1)) else {} for trace in (pair.a, pair.b))
    for n, m in pair.partners.items():
        a, b = of_a.get(f"before{n}", np.zeros(0)), of_b.get(f"before{m}", np.zeros(0))
        is_matrix = a.ndim > 1 and min(a.size, b.size) >= tolerances.ENOUGH_FOR_A_SPREAD
        if is_matrix and max(a.std(), b.std()) > tolerances.OTHER_SPREAD * min(a.std(), b.std()):
            message = f"The weights of shape {[*b.shape]} start with {summary(b)} in B, and {summary(a)} in A."
            places, names = both(pair.a.weights[n].location, pair.b.weights[m].location), (pair.b.weights[m].name,)
            yield Fact("initial_weights", 0, message, places, (summary(a), summary(b)), names)
            return


def dtype(pair: Pair) -> Iterator[Fact]:
    for n, m in pair.partners.items():
        a, b = pair.a.weights[n], pair.b.weights[m]
        if a.dtype and b.dtype and a.dtype != b.dtype:
            message, places = f"B keeps its weights in {b.dtype}, and A in {a.dtype}.", both(a.location, b.location)
            yield Fact("dtype", int(pair.same_start), message, places, (a.dtype, b.dtype), (b.name,))
            return
    for step, first, second in pair.programs:
        # A run that only upcasts some values, as eager attention does for its softmax, has the same narrowest type.
        if first.dtypes and second.dtypes and _coarsest(first.dtypes) != _coarsest(second.dtypes):
            values = " and ".join(first.dtypes), " and ".join(second.dtypes)
            places = both(first.input_location, second.input_location)
            yield Fact("dtype", step, f"B computes in {values[1]}, and A in {values[0]}.", places, values)
            return


def _coarsest(dtypes: list[str]) -> float:
    return max(tolerances.EPSILON.get(name, 0.0) for name in dtypes)
