"""Training agrees. Does the score?"""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from twinrun.diagnosis.findings import Candidate
from twinrun.diagnosis.pair import Pair, both
from twinrun.trace.records import Reading
from twinrun.trace.trace import Trace

_NUMBER = re.compile(r"(?<![\w.])-?\d+(?:\.\d+)?(?:[eE][-+]?\d+)?")
_NO_SCORE = re.compile(
    r"\d\d?:\d\d(?::\d\d)?(?:[.,]\d+)?"  # a clock
    r"|\S*/[A-Za-z_]\S*"  # a path, or a rate's unit
    r"|[\d.]+ ?(?:[mµun]?s|secs?|seconds|min|minutes|[kKMG]i?B|\w+/s(?:ec)?|\w+ per second)\b"
    r"|(?i:time|took|elapsed|duration|seconds|secs|speed|throughput|memory|wall|lr|version)\w*\W{0,4}(?:[a-z]+\W{1,3})?[\d.e+-]+"
)


@dataclass(frozen=True)
class Printed:
    """A number with decimals in a script's output."""

    line: str
    value: float
    unit: float  # of its last digit

    def agrees(self, other: "Printed", tolerance: float) -> bool:
        allowed = 0 if self.unit == other.unit else 0.51 * (self.unit + other.unit)
        return abs(self.value - other.value) <= allowed + tolerance * abs(self.value)


def evaluation(pair: Pair, tolerance: float = 1e-5) -> Iterator[Candidate]:
    if pair.one_goes_on or not (pair.a.complete and pair.b.complete):
        return
    ours, theirs = printed(pair.a), printed(pair.b)
    for template in reversed(ours):
        if len(ours[template]) == len(theirs.get(template, ())):
            for a, b in reversed(list(zip(ours[template], theirs[template], strict=True))):
                if not a.agrees(b, tolerance) and not _is_a_setting(pair, a, b):
                    yield _candidate(pair, f"B prints {b.line!r}, and A {a.line!r}", (a.value, b.value))
                    return

    last = [[n for numbers in side.values() for n in numbers[-4:]] for side in (ours, theirs)]
    agreeing = [a for a in last[0] for b in last[1] if any(_scaled(a, s).agrees(b, tolerance) for s in (1, 100, 0.01))]
    if any(number.unit < 1e-3 * abs(number.value) for number in agreeing):
        return
    final = _final_readings(pair.a), _final_readings(pair.b)
    results = _results(final[0]), _results(final[1])
    if any(math.isclose(a, b, rel_tol=tolerance) for a in results[0] for b in results[1]) and not (
        all(last) and not agreeing
    ):
        return
    if all(last) and not agreeing and all(final):
        a, b = last[0][-1], last[1][-1]
        if not any(
            math.isclose(x.value, y, rel_tol=tolerance, abs_tol=x.unit)
            for x, side in ((a, 1), (b, 0))
            for y in results[side]
        ) or _other_weights(final):
            yield _candidate(pair, f"B prints {b.line!r}, and A {a.line!r}", (a.value, b.value))
    elif all(results) and (
        not agreeing
        or _other_weights(final)
        or len(final[0]) == len(final[1])
        and final[0][-1].discrete == final[1][-1].discrete
    ):
        yield _candidate(
            pair, f"B's result is {results[1][0]:.6g}, and A's {results[0][0]:.6g}", (results[0][0], results[1][0])
        )
    elif all(final) and _other_weights(final) and not agreeing and tolerance <= 1e-5:
        yield _candidate(pair, "the last predictions differ", (None, None))


def differs_by_rounding(pair: Pair) -> bool:
    return next(evaluation(pair, tolerance=1e-12), None) is not None and any(
        a.value != b.value
        for template, numbers in printed(pair.a).items()
        for a, b in zip(numbers, printed(pair.b).get(template, ()), strict=False)
        if a.unit == b.unit and a.agrees(b, 1e-5)
    )


def printed(trace: Trace) -> dict[str, list[Printed]]:
    """Group the numbers that a script printed by the text around them. Times and rates are left out."""
    numbers: dict[str, list[Printed]] = defaultdict(list)
    for line in trace.printed():
        text = _NO_SCORE.sub("", line) if "\r" not in line.rstrip() and "Warning" not in line else ""
        template = _NUMBER.sub("#", text).strip()
        for found in _NUMBER.findall(text):
            digits, _, exponent = found.lower().partition("e")
            if "." in digits and abs(int(exponent or 0)) < 300:
                unit = 10.0 ** (int(exponent or 0) - len(digits.partition(".")[2]))
                # Python prints 0.5 for what others print as 0.5000, so only a like format counts as like precision.
                numbers[template].append(Printed(line.strip()[:100], float(found), unit))
    return {template: found for template, found in numbers.items() if template not in trace.unsteady_lines}


def _scaled(number: Printed, scale: float) -> Printed:
    return Printed(number.line, number.value * scale, number.unit * scale * (1 + 1e-9))


def _is_a_setting(pair: Pair, a: Printed, b: Printed) -> bool:
    """A script may echo its arguments, or print without having looked at its model."""
    echoed = any(
        number.value in map(float, _NUMBER.findall(trace.command)) for number, trace in ((a, pair.a), (b, pair.b))
    )
    return echoed


def _final_readings(trace: Trace) -> list[Reading]:
    last = max((reading.step for reading in trace.readings), default=0)
    return [reading for reading in trace.readings if reading.step == last >= len(trace.steps) - 1 and last > 0]


def _results(readings: list[Reading]) -> list[float]:
    """The numbers read, last first, and what a script would usually make of those from one line."""
    by_site: dict[str, list[Reading]] = defaultdict(list)
    for reading in reversed(readings):
        if reading.value is not None:
            by_site[reading.site].append(reading)
    results = []
    for group in by_site.values():
        values, rows = np.array([r.value for r in group]), np.array([max(r.rows, 1) for r in group])
        results += [
            float(values @ rows / rows.sum()),
            *values.tolist(),
            float(values.sum()),
            float(values.sum() / rows.sum()),
        ]
    return results


def _other_weights(final: tuple[list[Reading], list[Reading]]) -> bool:
    return (
        all(final)
        and {r.weights for r in final[0]} != {r.weights for r in final[1]}
        and final[0][-1].weights != final[1][-1].weights
    )


def _candidate(pair: Pair, what: str, values: tuple[object, object]) -> Candidate:
    final = _final_readings(pair.a), _final_readings(pair.b)
    why = "The score is taken differently."
    if all(final):
        rows = [
            {row.tobytes() for r in side for row in trace.rows(r)}
            for trace, side in zip((pair.a, pair.b), final, strict=True)
        ]
        if _other_weights(final) and pair.parting is None:
            why = "The scores come from different weights, such as the best epoch's and the last one's."
        elif rows[0] != rows[1]:
            why = f"They score other inputs: {len(rows[1]):,} rows in B and {len(rows[0]):,} in A, {len(rows[0] & rows[1]):,} of them shared."
        else:
            why = "They score the same rows with the same weights, so the score is computed or averaged differently."
    sites = both(*(side[-1].site if side else "" for side in final))
    return Candidate(
        "evaluation", pair.common, f"Training agrees, but {what}. {why}", sites, values, moves_weights=False
    )
