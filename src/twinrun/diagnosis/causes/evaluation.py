"""Training agrees. Does the score?

A script's last arithmetic is often in plain Python, so its printed numbers count beside those it takes from torch.
"""

import math
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from twinrun.diagnosis.findings import Candidate
from twinrun.diagnosis.output import Printed, printed_numbers
from twinrun.diagnosis.pair import Pair, both
from twinrun.trace.records import MetricRead
from twinrun.trace.trace import Trace

ROUNDING = 1e-5


def evaluation(pair: Pair, tolerance: float = ROUNDING) -> Iterator[Candidate]:
    if pair.one_goes_on or not (pair.a.complete and pair.b.complete):
        return
    for a, b in _like_lines(pair):
        if not a.agrees(b, tolerance) and not (a.may_be_setting and b.may_be_setting):
            yield _candidate(pair, f"B prints {b.line!r}, and A {a.line!r}", (a.value, b.value))
            return
    if difference := _last_scores(pair, tolerance):
        yield _candidate(pair, *difference)


def differs_by_rounding(pair: Pair) -> bool:
    return any(a.unit == b.unit and a.value != b.value and a.agrees(b, ROUNDING) for a, b in _like_lines(pair))


def _like_lines(pair: Pair) -> Iterator[tuple[Printed, Printed]]:
    """Pair the numbers in lines of the same wording, the last first."""
    ours, theirs = printed_numbers(pair.a), printed_numbers(pair.b)
    for wording in reversed(ours):
        if len(ours[wording]) == len(theirs.get(wording, ())):
            yield from zip(reversed(ours[wording]), reversed(theirs[wording]), strict=True)


def _last_scores(pair: Pair, tolerance: float) -> tuple[str, tuple[object, object]] | None:
    """For scripts that word their results differently, or print none. Any sign of agreement settles it."""
    printed = [[n for numbers in printed_numbers(t).values() for n in numbers[-4:]] for t in (pair.a, pair.b)]
    agreeing = [a for a in printed[0] for b in printed[1] if a.agrees_in_any_unit(b, tolerance)]
    readings = _final_readings(pair.a), _final_readings(pair.b)
    if not all(readings) or any(number.is_precise for number in agreeing):
        return None
    results = _results(readings[0]), _results(readings[1])
    other_weights = readings[0][-1].weights != readings[1][-1].weights and pair.divergence_step is None

    if all(printed) and not agreeing:
        a, b = printed[0][-1], printed[1][-1]
        # One may just print a number that the other only computes.
        computed_too = any(a.stands_for(x, tolerance) for x in results[1]) or any(
            b.stands_for(x, tolerance) for x in results[0]
        )
        if not computed_too or other_weights:
            return f"B prints {b.line!r}, and A {a.line!r}", (a.value, b.value)
    elif all(results):
        shared = any(math.isclose(a, b, rel_tol=tolerance) for a in results[0] for b in results[1])
        alike = len(readings[0]) == len(readings[1]) and readings[0][-1].discrete == readings[1][-1].discrete
        if not shared and (not agreeing or other_weights or alike):
            return f"B's result is {results[1][0]:.6g}, and A's {results[0][0]:.6g}", (results[0][0], results[1][0])
    elif other_weights and not agreeing:
        return "the last predictions differ", (None, None)
    return None


def _final_readings(trace: Trace) -> list[MetricRead]:
    # An update that replaces its tensors is noticed only later, so the readings after it may be counted before it.
    last = max((reading.step for reading in trace.reads), default=0)
    return [reading for reading in trace.reads if reading.step == last >= max(len(trace.steps) - 1, 1)]


def _results(readings: list[MetricRead]) -> list[float]:
    """The numbers read, last first, and what a script would usually make of those from one line."""
    by_location: dict[str, list[MetricRead]] = defaultdict(list)
    for reading in reversed(readings):
        if reading.value is not None:
            by_location[reading.location].append(reading)
    results = []
    for group in by_location.values():
        values, rows = np.array([r.value for r in group]), np.array([max(r.rows, 1) for r in group])
        results += [values @ rows / rows.sum(), *values, values.sum(), values.sum() / rows.sum()]
    return [float(result) for result in results]


def _candidate(pair: Pair, what: str, values: tuple[object, object]) -> Candidate:
    ours, theirs = _final_readings(pair.a), _final_readings(pair.b)
    rows = [{row.tobytes() for r in side for row in t.rows(r)} for t, side in ((pair.a, ours), (pair.b, theirs))]
    if not ours or not theirs or pair.divergence_step is not None:
        why = "The score is taken differently."
    elif ours[-1].weights != theirs[-1].weights:
        why = "The scores come from different weights, such as the best epoch's and the last one's."
    elif rows[0] != rows[1]:
        why = (
            f"B scores {len(rows[1]):,} rows and A {len(rows[0]):,}, of which {len(rows[0] & rows[1]):,} are the same."
        )
    else:
        why = "They score the same rows with the same weights, so the score is computed or averaged differently."
    locations = both(*(side[-1].location if side else "" for side in (ours, theirs)))
    return Candidate(
        "evaluation", pair.common, f"Training agrees, but {what}. {why}", locations, values, moves_weights=False
    )
