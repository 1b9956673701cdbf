"""Judge two runs of which at least one never trains, by the results that they take out of torch."""

import numpy as np

from twinrun.diagnosis import tolerances
from twinrun.diagnosis.by_value import results, walk
from twinrun.diagnosis.by_value.matching import Run, distance
from twinrun.diagnosis.checks.scores import other_printed_numbers
from twinrun.diagnosis.facts import Fact, both, other
from twinrun.diagnosis.findings import Verdict
from twinrun.diagnosis.output import Printed
from twinrun.diagnosis.pair import Pair
from twinrun.recording.tape import Array, Entry


def judge_results(pair: Pair) -> tuple[Verdict, list[Fact]]:
    if any(pair.counts):
        side, trace = pair.sides[bool(pair.counts[1])]
        message = f"{other(side)} never trains, and {side} makes {len(trace.steps):,} updates."
        places = [(side, trace.config(1).step_location or trace.config(1).location)]
        return "different", [Fact("step_count", 1, message, places, pair.counts)]
    a, b = Run.pair(*pair.results)
    identical = results.are_identical(a, b)
    for x, y in [] if identical else results.unmatched_results(a, b):
        if walk.differ(a, b, (x, y)):
            first, second = results.spell_result(a[x]), results.spell_result(b[y])
            message = f"A result is {second} in B, and {first} in A." if first != second else "The results differ."
            return "different", [Fact("unexplained", 0, message, both(a[x].location, b[y].location), (first, second))]
    return judge_printed(pair, identical)


def have_same_bits(pair: Pair) -> bool:
    return results.are_identical(*Run.pair(*pair.results))


def blind_spot_of_results(pair: Pair) -> float:
    """Without shadows, the results' own types set the limits."""
    runs = Run.pair(*pair.results)
    return max((max(run.limit(p), run.floor(p)) for run in runs for p in run.tape.marked("result")), default=0.0)


def judge_printed(pair: Pair, identical: bool) -> tuple[Verdict, list[Fact]]:
    """The results agree, but a script may go on with them in plain Python."""
    of_a, of_b = ([tape[position] for position in tape.marked("result")] for tape in pair.results)
    entries = zip(of_a, of_b, strict=False)
    alike = [] if identical else [(first, second) for first, second in entries if first.size == second.size]

    def are_results(a: Printed, b: Printed) -> bool:
        """Whether they are just the same number of the same result, which has been judged as a whole."""
        return any((_stands_for(a, first) & _stands_for(b, second)).any() for first, second in alike)

    tolerance = tolerances.SCORE
    if not identical:
        widest = max((apart for both in alike if (apart := distance(*both)) < tolerances.DRIFTED * 10), default=0.0)
        tolerance = max(tolerances.Precision(tolerances.SINGLE, 0).score, tolerances.MEASURED * widest)
    if printed := other_printed_numbers(pair, tolerance, not identical, are_results):
        message = f"The results agree, but B prints {printed[1].line!r}, and A {printed[0].line!r}."
        places = both(of_a[-1].location, of_b[-1].location)
        return "different", [Fact("unexplained", 0, message, places, (printed[0].value, printed[1].value))]
    return "identical" if identical else "rounding", []


def _stands_for(number: Printed, result: Entry) -> Array:
    if result.values is None or not result.is_whole:
        return np.zeros(1, bool)
    return np.asarray(np.abs(result.values.astype(np.float64) - number.value) <= 0.51 * number.unit)
