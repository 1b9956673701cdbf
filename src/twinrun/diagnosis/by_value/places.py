"""Turn a place on the tapes into the lines to look at."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile

from twinrun.diagnosis.by_value import state
from twinrun.diagnosis.by_value.matching import Run, distance
from twinrun.diagnosis.by_value.walk import Parting, other_arguments
from twinrun.recording.records import own_line
from twinrun.recording.tape import NUMBER, Entry


def lines_of(run: Run, parting: Parting, up_to: Iterable[int] = ()) -> list[str]:
    """Return the line at which the values part, and then the lines that made what it uses.

    `up_to` are values further on, if only a transplant of those has made the runs agree.
    """
    at = run.of(parting.at)
    entry = run[at]
    counterpart = run.other[run.other.of(parting.at)]
    names = [name for name in other_arguments(entry, counterpart) if name != "size"]
    numbers = [entry.arguments.get(name) for name in names]
    if entry.operation != counterpart.operation:  # small whole numbers, such as axes, would match by chance
        numbers = [number for number in numbers if isinstance(number, float)]
    setting = setting_line(run, numbers, [entry.location, entry.module_location], at)
    between = [run[p].location for p in sorted(run.ancestors(up_to) & parting.region_of(run)) if p > at]
    operand = _lines_of_operand(run, parting) if parting.operands else []
    odd_inputs = (run.original(source) for source in run.inputs(at) if not _stands_alike(run, source))
    makers = [run[position].location for position in sorted(odd_inputs, reverse=True)]
    lines = ranked_lines(run, entry.location, [*between, setting, *operand, entry.module_location, *makers])
    skipped = state.skipped_write(run, parting)
    if second := state.cached_cast(run, parting) or (skipped and skipped[1]) or entry.definition:
        lines.insert(1, second)
    return lines


def ranked_lines(run: Run, first: str, others: Sequence[str]) -> list[str]:
    """The source only breaks ties: of the lines that follow the first, one that the other run lacks comes before."""
    others = [*others, *(() if is_lone(run, first) else [sole_suspect(run, first)])]
    others = [line for line in others if line and own_line(line) != own_line(first)]
    return list(dict.fromkeys([first, *sorted(others, key=lambda line: not is_lone(run, line))]))[:3]


def sole_suspect(run: Run, place: str = "") -> str:
    """Return the one line that only this run has, and that has handed on no value of the other's, as a respelling does.

    Of several, those count that the other script lacks, and does not just pass over; and of these, the ones that first
    ran before the line at `place`.
    """
    handed_on = {
        source
        for entry in run.tape.entries
        for source in entry.inputs
        if own_line(run[source].location) != own_line(entry.location) and run[source].phase != "backward"
    }
    handed_on.update(*run.tape.marks.values())
    numbers = {_assignment(entry) for entry in run.other.tape.entries if entry.dtype == NUMBER}

    def agrees(position: int) -> bool:
        if (entry := run[position]).dtype == NUMBER:
            return entry.operation != "constant" and _assignment(entry) in numbers
        return position in handed_on and bool(entry.operation) and run.is_shared(position)

    lone = {line for line in run.tape.sources if is_lone(run, line)}
    made_there = (p for p, entry in enumerate(run.tape.entries) if own_line(entry.location) in lone)
    lone -= {own_line(run[position].location) for position in made_there if agrees(position)}
    other_script = {text.strip() for lines in run.other.tape.files.values() for text in lines}
    lacking = {line for line in lone if run.tape.sources[line] not in other_script}
    earlier = lacking.intersection(takewhile(own_line(place).__ne__, run.tape.sources))
    return next((lines.pop() for lines in (lone, lacking, earlier) if len(lines) == 1), "")


def setting_line(run: Run, values: Iterable[object], locations: Sequence[str], at: int | None = None) -> str:
    """Follow plain numbers back through the user's Python, to the line that made them otherwise than the other run.

    The numbers are those among `values`, those that the lines at `locations` read, and those that the value `at` holds.
    """
    tape, wanted = run.tape, {number for value in values for number in _numbers_in(value)}
    earlier = (p for p, entry in enumerate(tape.entries[:at]) if entry.dtype == NUMBER)
    by_value = [position for position in earlier if tape[position].arguments["value"] in wanted]
    by_line = [position for location in locations for position in tape.numbers_read.get(own_line(location), ())]
    waiting, found = [*by_value, *by_line, *(tape[at].inputs if at is not None else ())], set()
    while waiting:
        if (position := waiting.pop()) not in found and tape[position].dtype == NUMBER:
            found.add(position)
            waiting += tape[position].inputs
    elsewhere = {entry.arguments["value"] for entry in run.other.tape.entries if entry.dtype == NUMBER}
    unshared = {position for position in found if tape[position].arguments["value"] not in elsewhere}
    firsts = sorted(position for position in unshared if unshared.isdisjoint(tape[position].inputs))
    # The other run may have the same number for another purpose. Then only a line that it lacks can tell.
    rest = [] if is_lone(run, locations[0]) else [*reversed(by_value), *sorted(found)]
    return next((tape[p].location for p in (*firsts, *rest) if is_lone(run, tape[p].location)), "")


def _lines_of_operand(run: Run, parting: Parting) -> list[str]:
    """An operand that only this run has may come from a long stretch of its own. The line that begins it counts."""
    assert parting.operands
    operand = run.of(parting.operands)
    origin = min(run.ancestors([operand]) & parting.region_of(run), default=operand)
    return [_missing_step(run, parting), run[origin].location, run[operand].location]


def _stands_alike(run: Run, position: int) -> bool:
    """Whether the other run has this value with its numbers in the same order."""
    return any(distance(run[position], run.other[twin]) <= run.limit(position) for twin in run.twins(position))


def _missing_step(run: Run, parting: Parting) -> str:
    """The other run's operand went through a line, such as a save, that this run's did not. Return this run's like of
    that line: the one at which it does the same to the other values."""
    assert parting.operands
    other = run.other
    chain = [other.of(parting.operands)]
    while (source := other.rearranged_from(chain[-1])) is not None:
        chain.append(source)
    for position in reversed(chain):
        step = other[position]
        siblings = [
            p for p, e in enumerate(other.tape.entries) if (e.location, e.operation) == (step.location, step.operation)
        ]
        lines = {p: {run[t].location for t in other.twins(p) if run[t].operation == step.operation} for p in siblings}
        if any(lines.values()) and not lines[position]:
            return min(next(filter(None, lines.values())))
    return ""


def _assignment(number: Entry) -> tuple[str, float]:
    return number.operation, float(f"{number.arguments['value']:.12g}")


def is_lone(run: Run, location: str) -> bool:
    """Whether the other run has run no line of the same text."""
    text = run.tape.sources.get(own_line(location))
    return bool(text) and text not in run.other.tape.sources.values()


def _numbers_in(value: object) -> Iterator[float]:
    if isinstance(value, list | tuple):
        for item in value:
            yield from _numbers_in(item)
    elif isinstance(value, int | float) and math.isfinite(value):
        yield from (value, -value)  # as a rate is subtracted
