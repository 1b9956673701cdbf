"""What shows in the model without an experiment: its starting values, its precision, and a broadcast in its loss."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import zip_longest

import numpy as np
from numpy.typing import NDArray

from twinrun.diagnosis.findings import Candidate, Kind
from twinrun.diagnosis.pair import EPSILON, Pair, both, gap

# A model that is made anew in mid-run draws from wherever the generator then stands.
_MOVE_THE_GENERATOR: frozenset[Kind] = frozenset({"batch_order", "rng_stream", "batch_size"})


def initial_weights(pair: Pair) -> Iterator[Candidate]:
    if not pair.same_start and not pair.same_shapes and pair.sizes[0] != pair.sizes[1]:
        yield _other_shapes(pair)
        return
    partners = [(pair.a.weights[n], pair.b.weights[m]) for n, m in sorted(pair.partners.items())]
    differing = [(a, b) for a, b in partners if a.digest != b.digest]
    start = pair.tensors(1, "before")
    if pair.same_start:
        differing = [(a, b) for a, b in differing if a.step == b.step > 2]
        if not differing:
            return
    elif start and _only_precision(pair, *start[0]):
        return
    a, b = differing[0] if differing else (pair.a.weights[0], pair.b.weights[0])
    message = (
        f"The weights start from other values: {len(differing) or 'all'} of {len(pair.b.weights)} tensors, "
        f"the first of shape {b.shape}."
    )
    spreads = (f"spread {np.std(start[0][0]):.4g}", f"spread {np.std(start[0][1]):.4g}") if start else (None, None)
    step = a.step if pair.same_start else 0
    candidate = Candidate("initial_weights", step, message, both(a.location, b.location), spreads, _MOVE_THE_GENERATOR)

    ours, theirs = (next((s for s in trace.seedings if "torch" in s.generator), None) for trace in (pair.a, pair.b))
    if ours and theirs and ours.seed != theirs.seed:
        message += f" B's seed is {theirs.seed}, and A's {ours.seed}."
        candidate = replace(
            candidate, message=message, locations=both(ours.location, theirs.location), values=(ours.seed, theirs.seed)
        )
    yield candidate


def _only_precision(pair: Pair, ours: NDArray[np.float64], theirs: NDArray[np.float64]) -> bool:
    """Whether the starts differ by rounding; or one is drawn in double precision, which takes other random bits."""
    dtypes = [program.dtypes if program else [] for program in (pair.a.program(1), pair.b.program(1))]
    if dtypes[0] == dtypes[1]:
        return gap(ours, theirs) < 2 * EPSILON
    single = [np.array_equal(values, values.astype(np.float32)) for values in (ours, theirs)]
    return gap(ours, theirs) < 1e-2 or single[0] != single[1]


def _other_shapes(pair: Pair) -> Candidate:
    couples = zip_longest(pair.a.weights, pair.b.weights)
    a, b = next(((a, b) for a, b in couples if not a or not b or a.shape != b.shape), (None, None))
    shapes = [f"shape {weight.shape}" if weight else "no counterpart" for weight in (a, b)]
    message = (
        f"B's model has {pair.sizes[1]:,} weights and A's {pair.sizes[0]:,}. "
        f"The first tensor to differ has {shapes[1]} in B and {shapes[0]} in A."
    )
    candidate = Candidate(
        "architecture", 0, message, both(a.location if a else "", b.location if b else ""), pair.sizes
    )
    widths = {math.prod(program.input_shape) for program in (pair.a.program(1), pair.b.program(1)) if program}
    only_first_layer = len(pair.a.weights) == len(pair.b.weights) == len(pair.partners) + 1
    if len(widths) == 2 and only_first_layer:  # it only fits the number of features
        return replace(candidate, step=1, follows_from=frozenset({"input_values"}))
    return candidate


def dtype(pair: Pair) -> Iterator[Candidate]:
    for step, a, b in pair.programs:
        if a.dtypes and b.dtypes and a.dtypes != b.dtypes:
            found = " and ".join(a.dtypes), " and ".join(b.dtypes)
            message = f"B computes in {found[1]}, and A in {found[0]}."
            yield Candidate("dtype", step, message, both(a.input_location, b.input_location), found)
            return


def target_shape(pair: Pair) -> Iterator[Candidate]:
    for step, a, b in pair.programs:
        if (a.broadcast is None) != (b.broadcast is None) and (broadcast := a.broadcast or b.broadcast):
            name, (prediction, target, location) = "AB"[a.broadcast is None], broadcast
            message = (
                f"In {name}, predictions of shape {prediction} meet targets of shape {target}. They broadcast, "
                "so every prediction is compared with every row's target."
            )
            found = f"{prediction} against {target}", "matching shapes"
            yield Candidate("target_shape", step, message, [(name, location)], found if name == "A" else found[::-1])
            return
