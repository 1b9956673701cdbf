"""Judge two runs of which at least one never trains, by the results that they take out of torch."""

from twinrun.diagnosis import tolerances
from twinrun.diagnosis.by_value import results, walk
from twinrun.diagnosis.by_value.matching import Run
from twinrun.diagnosis.checks.scores import other_printed_numbers
from twinrun.diagnosis.facts import Fact, both, other
from twinrun.diagnosis.findings import Verdict
from twinrun.diagnosis.pair import Pair
from twinrun.recording.tape import Tape
from twinrun.recording.trace import Trace


def judge_results(pair: Pair) -> tuple[Verdict, list[Fact]]:
    if any(pair.counts):
        side, trace = pair.sides[bool(pair.counts[1])]
        message = f"{other(side)} never trains, and {side} makes {len(trace.steps):,} updates."
        places = [(side, trace.config(1).step_location or trace.config(1).location)]
        return "different", [Fact("step_count", 1, message, places, pair.counts)]
    a, b = Run.pair(results_of(pair.a), results_of(pair.b))
    identical = results.are_identical(a, b)
    for x, y in [] if identical else results.unmatched_results(a, b):
        if walk.differ(a, b, (x, y)):
            first, second = results.spell_result(a[x]), results.spell_result(b[y])
            message = f"A result is {second} in B, and {first} in A." if first != second else "The results differ."
            return "different", [Fact("unexplained", 0, message, both(a[x].location, b[y].location), (first, second))]
    return judge_printed(pair, identical)


def widest_gap(pair: Pair) -> float:
    a, b = Run.pair(results_of(pair.a), results_of(pair.b))
    return results.widest_gap(a, b, results.unmatched_results(a, b))


def judge_printed(pair: Pair, identical: bool) -> tuple[Verdict, list[Fact]]:
    """The results agree, but a script may go on with them in plain Python."""
    tolerance = tolerances.SCORE if identical else tolerances.Precision(tolerances.SINGLE, 0).score
    if printed := other_printed_numbers(pair, tolerance, may_tip=not identical):
        message = f"The results in torch agree, but B prints {printed[1].line!r}, and A {printed[0].line!r}."
        places = both(*(results_of(trace).entries[-1].location for trace in (pair.a, pair.b)))
        return "different", [Fact("unexplained", 0, message, places, (printed[0].value, printed[1].value))]
    return "identical" if identical else "rounding", []


def results_of(trace: Trace) -> Tape:
    """Return the results of all the processes of a run, one after the other."""
    tapes = [Tape.load(folder) for folder in trace.tapes]
    entries = [tape[position] for tape in tapes for position in tape.marked("result")]
    for entry in entries:
        entry.inputs = []
    return Tape(entries, {"result": list(range(len(entries)))}, cut_short=any(tape.cut_short for tape in tapes))
