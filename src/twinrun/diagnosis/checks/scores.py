"""Training agrees. Do the scores and the predictions?

A script's last arithmetic is often in plain Python, so its printed numbers count beside those it takes from torch.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from twinrun.diagnosis import tolerances
from twinrun.diagnosis.by_value.matching import gap
from twinrun.diagnosis.facts import Fact, both
from twinrun.diagnosis.output import Numbers, Printed
from twinrun.diagnosis.pair import Pair
from twinrun.recording.records import MetricRead, own_line
from twinrun.recording.trace import Trace

Reads = tuple[MetricRead, MetricRead]


def evaluation(pair: Pair) -> Iterator[Fact]:
    tolerance = max(_tolerance(pair), tolerances.MEASURED * pair.shown.in_scores)
    may_tip = pair.divergence_step is not None or bool(pair.shown.in_scores)
    alike = list(_like_reads(pair))
    read = next((reads for reads in alike if not _agree(*reads, tolerance, in_place=True)), None)
    if pair.both_ended and (printed := other_printed_numbers(pair, tolerance, may_tip) or _reworked_score(pair)):
        yield _fact(pair, (printed[0].value, printed[1].value), (printed[0].line, printed[1].line), read)
    elif read:
        yield _fact(pair, (read[0].value, read[1].value), None, read)
    elif pair.both_ended and (difference := _last_scores(pair, tolerance)):
        yield _fact(pair, *difference, None)
    elif read := next((reads for reads in alike if _count_other_rows(pair, *reads)), None):
        yield _fact(pair, (read[0].value, read[1].value), None, read)
    elif read := next(_more_predictions(pair), None):
        yield _fact(pair, (None, None), None, read)


def other_printed_numbers(
    pair: Pair, tolerance: float, may_tip: bool, is_excused: Callable[[Printed, Printed], bool] = lambda a, b: False
) -> tuple[Printed, Printed] | None:
    """`may_tip`: rounding has parted the values, and so may have tipped a last digit."""
    for a, b in _like_numbers(pair):
        agree = a.agrees_in_any_unit(b, tolerance, may_tip) or (a.may_be_setting and b.may_be_setting)
        if not agree and not is_excused(a, b):
            return a, b
    return None


def _reworked_score(pair: Pair) -> tuple[Printed, Printed] | None:
    """Find a score that one run prints as it leaves torch, and that the other alters first.

    In half precision the limit for scores is wide. But whatever rounding has done is in both numbers that leave torch.
    """
    last = [[number for lines in side.values() for number in lines[-1]][-1:] for side in pair.printed[:2]]
    printed = [*_like_numbers(pair), *((a, b) for a, b in zip(*last, strict=False) if a.is_named_like(b))]
    for of_a, of_b in _reads_of_one_line(pair):
        values = [read.value for read in (*of_a, *of_b) if read.value is not None and read.step == pair.common]
        if len(of_a) == len(of_b) == 1 and len(values) == 2:
            for a, b in printed:
                as_read = _is_printed_as(values[0], a), _is_printed_as(values[1], b)
                if a.is_precise and b.is_precise and as_read[0] != as_read[1] and not _agrees_as_reads(a, b, values):
                    return a, b
    return None


def _is_printed_as(value: float, number: Printed) -> bool:
    return any(number.stands_for(scale * value, tolerances.SCORE) for scale in (1, 100))


def _agrees_as_reads(a: Printed, b: Printed, values: list[float]) -> bool:
    """A number may look like one that was read by chance. Then the two printed ones are about as near as those are."""
    apart = abs(values[0] - values[1]) / (abs(values[0]) or 1)
    return a.agrees_in_any_unit(b, apart / 2 + tolerances.SCORE, may_tip=True)


def _count_other_rows(pair: Pair, a: MetricRead, b: MetricRead) -> bool:
    """Two accuracies may agree by chance. Other rows are no fault if those in training differ too, to no effect."""
    if not (a.discrete and pair.divergence_step is None and pair.checks_gradients):
        return False
    trained = gap(pair.a.rows(pair.a.steps[0]), pair.b.rows(pair.b.steps[0]))
    return trained < tolerances.SKETCH < gap(pair.a.rows(a), pair.b.rows(b))


def _more_predictions(pair: Pair) -> Iterator[Reads]:
    """Find a line that gives out more numbers in one run, and not just from padded or repeated batches."""
    for of_a, of_b in _reads_of_one_line(pair):
        counts = {sum(read.count if read.value is None else 1 for read in reads) for reads in (of_a, of_b)}
        as_many_rows = len(_distinct_rows(pair.a, of_a)) == len(_distinct_rows(pair.b, of_b))
        if len(counts - {0}) > 1 and (len(of_a) == len(of_b) == 1 or not as_many_rows):
            yield of_a[-1], of_b[-1]


def _distinct_rows(trace: Trace, reads: list[MetricRead]) -> set[bytes]:
    return {row.tobytes() for read in reads for row in trace.rows(read)}


def differs_by_rounding(pair: Pair) -> bool:
    printed = pair.both_ended and any(
        a.unit == b.unit and a.value != b.value and abs(a.value - b.value) <= tolerances.SCORE * abs(a.value)
        for a, b in _like_numbers(pair)
    )
    return printed or any(a.checksum != b.checksum for a, b in _like_reads(pair))


def _tolerance(pair: Pair) -> float:
    if pair.divergence_step is None:
        return tolerances.SCORE
    usual = pair.precision(pair.common).score
    if pair.checks_gradients:
        return usual
    # A trace of format 1 has no checkpoints to undo the drift with, so the last losses must say how far it has gone.
    ratios = [b.loss / a.loss for _, a, b in pair.steps() if a.loss and b.loss]
    return max([usual, *(100 * abs(ratio / ratios[0] - 1) for ratio in ratios[-5:])])


def _like_numbers(pair: Pair) -> Iterator[tuple[Printed, Printed]]:
    """Pair the numbers in lines of the same wording, the last first; then the last numbers with the same label."""
    of_a, of_b, _ = pair.printed
    for wording in reversed(of_a):
        if len(of_a[wording]) == len(of_b.get(wording, ())):
            for first, second in zip(reversed(of_a[wording]), reversed(of_b[wording]), strict=True):
                yield from zip(reversed(first), reversed(second), strict=False)
    labelled = [
        _by_label({k: v for k, v in own.items() if k not in other}) for own, other in ((of_a, of_b), (of_b, of_a))
    ]
    for label in labelled[0].keys() & labelled[1].keys():
        if label and len(labelled[0][label]) == len(labelled[1][label]):
            yield labelled[0][label][-1], labelled[1][label][-1]


def _by_label(numbers: Numbers) -> dict[str, list[Printed]]:
    labelled = defaultdict(list)
    for number in (number for lines in numbers.values() for line in lines for number in line):
        labelled[number.label].append(number)
    return labelled


def _reads_of_one_line(pair: Pair) -> Iterator[tuple[list[MetricRead], list[MetricRead]]]:
    """Pair what one line of code, spelled the same in both, reads at one step. The last come first."""
    of_a, of_b = (_by_line(trace, pair.common - (not pair.both_ended)) for trace in (pair.a, pair.b))
    return ((of_a[key], of_b[key]) for key in reversed(of_a) if key in of_b)


def _like_reads(pair: Pair) -> Iterator[Reads]:
    for of_a, of_b in _reads_of_one_line(pair):
        sizes = [[(read.rows, read.count, read.summed) for read in reads] for reads in (of_a, of_b)]
        # With the same rows in another order or other batches, only the total could be compared.
        if sizes[0] == sizes[1] and not _regrouped(pair, of_a, of_b):
            yield from zip(reversed(of_a), reversed(of_b), strict=True)


def _by_line(trace: Trace, last_step: int) -> dict[tuple[int, str], list[MetricRead]]:
    found = defaultdict(list)
    for read in trace.reads:
        if read.step <= last_step:
            found[read.step, trace.sources.get(own_line(read.location), "")].append(read)
    return found


def _regrouped(pair: Pair, of_a: list[MetricRead], of_b: list[MetricRead]) -> bool:
    rows = [[row.tobytes() for read in reads for row in t.rows(read)] for t, reads in ((pair.a, of_a), (pair.b, of_b))]
    return rows[0] != rows[1] and sorted(rows[0]) == sorted(rows[1])


def _agree(a: MetricRead, b: MetricRead, tolerance: float, in_place: bool = False) -> bool:
    """`in_place`: both come from the same code, so their numbers should also stand in the same order."""
    if a.value is None or b.value is None:
        # Predictions. A choice, such as an argmax, is the same or not.
        close = not a.discrete and math.isclose(a.squares, b.squares, rel_tol=2 * tolerance)
        moved = 0 if a.projection is None or b.projection is None or not in_place else abs(a.projection - b.projection)
        if moved > (0 if a.discrete else tolerances.PROJECTION * tolerance * math.sqrt(a.squares)):
            return False
        return a.checksum == b.checksum or close or not (a.count and b.count)
    return math.isclose(a.value, b.value, rel_tol=tolerance, abs_tol=tolerances.STORED) or repr(a.value) == repr(
        b.value
    )


def _last_scores(pair: Pair, tolerance: float) -> tuple[tuple[Any, Any], tuple[str, str] | None] | None:
    """For scripts that word their results differently, or print none."""
    *own, shared = (
        [number for lines in side.values() for number in lines[-1] if number.unit < 1] for side in pair.printed
    )
    may_tip = pair.divergence_step is not None
    agreeing = [a for a in own[0] for b in own[1] if a.agrees_in_any_unit(b, tolerance, may_tip)]
    reads = _final_reads(pair.a), _final_reads(pair.b)
    if not all(reads) or any(number.is_precise for number in agreeing):
        return None
    results = _results(reads[0]), _results(reads[1])
    other_weights = reads[0][-1].weights != reads[1][-1].weights and pair.divergence_step is None

    if all(own) and not agreeing:
        a, b = own[0][-1], own[1][-1]
        # One may just print a number that the other only computes, or each a number that is no score.
        computed_too = any(
            n.stands_for(x, tolerance) for n, others in ((a, results[1]), (b, results[0])) for x in others
        )
        no_scores = shared and not any(
            n.stands_for(x, tolerance) for n, xs in zip((a, b), results, strict=True) for x in xs
        )
        both_read = all(any(n.stands_for(x, tolerance) for x in xs) for n, xs in zip((a, b), results, strict=True))
        reworked = a.is_named_like(b) and not both_read  # one goes on with the score in plain Python
        if reworked or not (computed_too or no_scores) or (other_weights and not shared):
            return (a.value, b.value), (a.line, b.line)
    elif all(results):
        in_both = any(
            math.isclose(a, b, rel_tol=tolerance) or repr(a) == repr(b) for a in results[0] for b in results[1]
        )
        alike = len(reads[0]) == len(reads[1]) and reads[0][-1].discrete == reads[1][-1].discrete
        shown = agreeing or shared
        if not in_both and not any(number.is_precise for number in shared) and (not shown or other_weights or alike):
            return (results[0][0], results[1][0]), None
    elif not (agreeing or shared) and (other_weights or _other_predictions(reads[0][-1], reads[1][-1], tolerance)):
        return (None, None), None
    return None


def _other_predictions(a: MetricRead, b: MetricRead, tolerance: float) -> bool:
    return bool(a.count) and (a.count, a.discrete) == (b.count, b.discrete) and not _agree(a, b, tolerance)


def _final_reads(trace: Trace) -> list[MetricRead]:
    # An update that replaces its tensors is noticed only later, so the reads after it may be counted before it.
    last = max((read.step for read in trace.reads), default=0)
    return [read for read in trace.reads if read.step == last >= max(len(trace.steps) - 1, 1)]


def _results(reads: list[MetricRead]) -> list[float]:
    """The numbers read, last first, and what a script would usually make of those from one line."""
    by_line: dict[str, list[MetricRead]] = defaultdict(list)
    for read in reversed(reads):
        if read.value is not None:
            by_line[read.location].append(read)
    results = []
    for group in by_line.values():
        values, rows = np.array([r.value for r in group]), np.array([max(r.rows, 1) for r in group])
        results += [values @ rows / rows.sum(), *values, values.sum(), values.sum() / rows.sum()]
    return [float(result) for result in results]


def _fact(pair: Pair, values: tuple[Any, Any], lines: tuple[str, str] | None, read: Reads | None) -> Fact:
    """`read` is the last read to differ, if one is known to."""
    of_a, of_b = (
        [r for r in trace.reads if (r.step, r.location) == (read[side].step, read[side].location)]
        if read
        else _final_reads(trace)
        for side, trace in enumerate((pair.a, pair.b))
    )
    rows = _distinct_rows(pair.a, of_a), _distinct_rows(pair.b, of_b)
    reason = "arithmetic"
    if of_a and of_b and rows[0] != rows[1]:
        reason = "rows"
    if not of_a or not of_b or (pair.divergence_step is not None and reason != "rows"):
        reason = "unknown"
    elif of_a[-1].weights != of_b[-1].weights and pair.divergence_step is None:
        reason = "weights"
    elif reason == "arithmetic" and not read and {r.step for r in pair.a.reads} != {r.step for r in pair.b.reads}:
        reason = "unknown"  # the last evaluations are alike, but the number may come from another
    edits = [(name, trace.ending.edit.location) for name, trace in pair.sides[::-1] if trace.ending.edit]
    places = both(
        *(side[-1].location if side else t.config(pair.common).location for side, t in ((of_a, pair.a), (of_b, pair.b)))
    )
    if lines:
        what = f"B prints {lines[1]!r}, and A {lines[0]!r}"
    elif read and len(of_a) == len(of_b) == 1 and 0 < read[0].count != read[1].count > 0:
        what = f"a result holds {read[1].count:,} numbers in B, and {read[0].count:,} in A"
        reason = "unknown" if reason == "arithmetic" else reason
    elif reason == "rows" and values[0] == values[1]:
        what = "the results are not from the same rows"
    else:
        what = "the predictions differ" if None in values else f"B's result is {values[1]:.6g}, and A's {values[0]:.6g}"
    why = {
        "weights": " The scores come from different weights, such as the best epoch's and the last one's.",
        "rows": f" B scores {len(rows[1]):,} rows and A {len(rows[0]):,}, with {len(rows[0] & rows[1]):,} in common.",
        "arithmetic": " They score the same rows with the same trained weights.",
    }.get(reason, "")
    step, places = max(read[0].step, 1) if read else pair.common, places + (edits if reason == "weights" else [])
    message = f"Training agrees, but {what}.{why}"
    return Fact("evaluation", step, message, places, values, moves_weights=False, by_drift=True)
