"""Rule on results whose bits differ: those of two functions, or of two scripts that never train."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from twinrun.diagnosis import tolerances
from twinrun.diagnosis.by_value import walk
from twinrun.diagnosis.by_value.equality import are_unlike
from twinrun.diagnosis.by_value.explain import Comparison
from twinrun.diagnosis.by_value.lost_precision import lost_precision, tipped_result
from twinrun.diagnosis.by_value.matching import Both, Run
from twinrun.diagnosis.by_value.measurement import measure, result_pairs
from twinrun.diagnosis.by_value.results import spell_result, unmatched_results, widest_gap
from twinrun.diagnosis.facts import Fact, both
from twinrun.diagnosis.findings import Measurement
from twinrun.recording.tape import Tape


@dataclass(frozen=True)
class Ruling:
    facts: list[Fact]
    measurement: Measurement | None = None
    blind_spot: float = 0.0


def rule_on_results(plain: tuple[Tape, Tape], compare: Callable[[bool], Comparison], by_position: bool) -> Ruling:
    """`plain` holds the results as the user gets them. `compare` tapes both sides, unfused if it is told to."""
    comparison = compare(False)
    tapes = comparison.computed[0].tape, comparison.computed[1].tape
    coarsest = max(max(run.epsilons, default=0.0) for run in comparison.computed)
    is_whole = not any(tape.cut_short for tape in tapes)
    a, b = Run.pair(*plain, 0.0 if is_whole else coarsest)
    if by_position:
        pairs = list(zip(a.tape.marked("result"), b.tape.marked("result"), strict=True))
    else:
        pairs = unmatched_results(a, b)
    differing = [pair for pair in pairs if walk.differ(a, b, pair)]

    if not is_whole:
        found = compare(True).causes() if differing and (not by_position or comparison.b.tape.marked("result")) else []
        return Ruling(facts=found or _as_they_are(a, b, differing), blind_spot=tolerances.floor(coarsest))
    if comparison.differs():
        # Without the way to a result, as of a NumPy script that has no torch, a walk would blame any first line.
        is_taped = all(any(tape[position].inputs for position in tape.marked("result")) for tape in tapes)
        facts = (compare(True).causes() or comparison.causes()) if is_taped else _as_they_are(a, b, differing)
        return Ruling(facts=facts, measurement=measure(comparison, same_mathematics=False))

    measurement = measure(comparison, same_mathematics=True)
    if fact := lost_precision(comparison) or tipped_result(comparison, result_pairs(comparison)):
        return Ruling(facts=[fact], measurement=measurement)
    if _bits(plain) == _bits(tapes):
        return Ruling(facts=[], measurement=measurement, blind_spot=comparison.blind_spot())

    # The tape runs no compiled code, so its shadows only say how large a gap between the plain results is normal.
    gap = widest_gap(a, b, pairs)
    if measurement is None or comparison.blind_spot():
        normal = max(comparison.blind_spot(), tolerances.floor(coarsest))
        is_beyond = bool(differing) and not comparison.accounts_for(gap)
    else:
        normal = max(tolerances.MUCH_LARGER_ERROR * sum(measurement.errors), tolerances.floor(tolerances.SINGLE))
        differing = [pair for pair in pairs if walk.differ(a, b, pair) or widest_gap(a, b, [pair]) > normal]
        is_beyond = bool(differing) and (gap > normal or any(are_unlike(a[x], b[y], math.inf) for x, y in differing))
    measurement = measurement and replace(measurement, gap=gap or measurement.gap)
    remark = " Run operation by operation and uncompiled, they agree."
    return Ruling(
        facts=_as_they_are(a, b, differing, remark) if is_beyond else [], measurement=measurement, blind_spot=normal
    )


def _as_they_are(a: Run, b: Run, differing: list[Both], remark: str = "") -> list[Fact]:
    for x, y in differing:
        first, second = spell_result(a[x]), spell_result(b[y])
        what = f"A result is {second} in B, and {first} in A." if first != second else "The results differ."
        return [Fact("unexplained", 0, what + remark, both(a[x].location, b[y].location), (first, second))]
    return []


def _bits(tapes: tuple[Tape, Tape]) -> list[list[int]]:
    return [[tape[position].checksum for position in tape.marked("result")] for tape in tapes]
