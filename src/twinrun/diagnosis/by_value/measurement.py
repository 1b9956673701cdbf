"""Say how far apart two runs are, how far each is from the exact result, and which modules add that error."""

import math
from collections import Counter, defaultdict
from itertools import groupby

import numpy as np

from twinrun.diagnosis.by_value import gaps
from twinrun.diagnosis.by_value.explain import Comparison
from twinrun.diagnosis.by_value.matching import Both, Run, distance, gap
from twinrun.diagnosis.by_value.start import weights_of
from twinrun.diagnosis.findings import ErrorSource, Measurement
from twinrun.recording.records import own_line
from twinrun.recording.tape import Array

_MOST_SOURCES = 10
_COPY = 0.5  # a model whose results are further from another's is no copy of it


def measure(comparison: Comparison, same_mathematics: bool) -> Measurement | None:
    if not comparison.has_shadows:
        return None
    a, b = comparison.computed
    if comparison.of_results:
        if not all(run[position].shadowing for run in (a, b) for position in run.tape.marked("result")):
            return None  # as for an ONNX session's
        pairs = result_pairs(comparison)
        computed_gap = _results_apart(a, b, pairs)
        exact_gap = _results_apart(comparison.a, comparison.b, pairs)
        errors = _result_error(a), _result_error(b)
    else:
        computed_gap = gaps.apart(a, b, "gradient")
        exact_gap = gaps.apart(comparison.a, comparison.b, "gradient")
        errors = gaps.error(a, "gradient"), gaps.error(b, "gradient")
    of_copy = []
    if not same_mathematics and computed_gap < _COPY and _has_other_weights(comparison.a):
        of_copy = _gaps_added(a, b)
    return Measurement(
        gap=computed_gap,
        exact_gap=exact_gap,
        errors=errors,
        losses=(_errors_added(a), of_copy or _errors_added(b)),
        step=0 if comparison.of_results else comparison.step,
        same_mathematics=same_mathematics,
        is_copy=bool(of_copy),
    )


def added_error(run: Run, position: int) -> float:
    """The part of a value's error that its operands did not have. Independent errors add by their squares.

    A weight's own rounding counts for the operation that uses it.
    """
    entry = run[position]
    computed = [source for source in run.inputs(position) if run[run.original(source)].operation]
    before = max((run[source].error for source in computed), default=0.0)
    if entry.rearranges or not entry.operation or before >= entry.error:
        return 0.0
    return math.sqrt(entry.error**2 - before**2)


def forward_pass(run: Run) -> list[int]:
    """Return the shadowed values that lead to the loss or the results."""
    ends = run.tape.marked("loss") or run.tape.marked("result")
    return [p for p in sorted(run.ancestors(ends)) if run[p].shadowing and run[p].phase == "forward"]


def _errors_added(run: Run) -> list[ErrorSource]:
    floating = [position for position in forward_pass(run) if "float" in run[position].dtype]
    return _ranked(run, {position: added_error(run, position) for position in floating})


def _gaps_added(a: Run, b: Run) -> list[ErrorSource]:
    """A quantized copy computes with other numbers, so what it should have given is the original's value."""
    originals = _module_results(a)
    added = {}
    before = 0.0
    for call, position in _module_results(b).items():
        if call in originals and a[originals[call]].size == b[position].size:
            after = min(distance(a[originals[call]].exact(), b[position]), 1.0)
            added[position] = math.sqrt(max(after**2 - before**2, 0))
            before = after
    return _ranked(b, added)


def _module_results(run: Run) -> dict[tuple[str, int], int]:
    """Return the last value of each stretch within a module, by the module's name and how often it has come."""
    computing = [p for p in forward_pass(run) if run[p].module and not run[p].rearranges and "float" in run[p].dtype]
    counts = Counter[str]()
    found = {}
    for module, positions in groupby(computing, key=lambda position: run[position].module):
        counts[module] += 1
        found[module, counts[module]] = max(positions)
    return found


def _has_other_weights(run: Run) -> bool:
    """A copy that trains has each weight near the original's. One that only predicts may keep them in any form."""
    matrices = [p for p in forward_pass(run) if run[p].weight and len(run[p].shape) > 1 and not run.is_shared(p)]
    if run.tape.marked("loss"):
        others = weights_of(run.other)
        return bool(matrices) and all(run.distance_to(position, others) < _COPY for position in matrices)
    return bool(matrices)


def _ranked(run: Run, added: dict[int, float]) -> list[ErrorSource]:
    by_place = defaultdict(list)
    for position, error in added.items():
        if error > 0:
            by_place[run[position].module or own_line(run[position].location)].append(position)
    sources = []
    for positions in by_place.values():
        worst = run[max(positions, key=added.__getitem__)]
        error = math.hypot(*(added[position] for position in positions))
        sources.append(ErrorSource(own_line(worst.location), worst.module, worst.operation.strip("_"), error))
    return sorted(sources, key=lambda source: -source.error)[:_MOST_SOURCES]


def result_pairs(comparison: Comparison) -> list[Both]:
    """Each of B's results goes with the nearest of A's that has its size."""
    if comparison.pairs is not None:
        return comparison.pairs
    a, b = comparison.a, comparison.b
    first, second = a.tape.marked("result"), b.tape.marked("result")
    if [a[x].size for x in first] == [b[y].size for y in second]:
        return list(zip(first, second, strict=True))
    given_out = set(first)
    return [(x, y) for y in second for x in [twin for twin in b.twins(y) if twin in given_out][:1]]


def _results_apart(a: Run, b: Run, pairs: list[Both]) -> float:
    """The widest gap. Results that come in other batches are compared end to end."""
    if pairs:
        return max(distance(a[x], b[y]) for x, y in pairs)
    return gap(_end_to_end(a), _end_to_end(b))


def _end_to_end(run: Run) -> Array:
    parts = [run[position].values for position in run.tape.marked("result")]
    return np.concatenate([np.zeros(0), *(part for part in parts if part is not None)])


def _result_error(run: Run) -> float:
    return max((run[position].error for position in run.tape.marked("result")), default=0.0)
