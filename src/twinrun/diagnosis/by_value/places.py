"""Turn a place on the tapes into the lines to look at, and into a kind of cause."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile

from twinrun.diagnosis.by_value.matching import Run, distance
from twinrun.diagnosis.by_value.walk import Parting, other_arguments
from twinrun.diagnosis.findings import Kind
from twinrun.recording.records import own_line
from twinrun.recording.tape import NUMBER, Entry, Role

_PRODUCTS = ("mm", "matmul", "linear", "conv", "embedding")


def lines_of(run: Run, parting: Parting, up_to: Iterable[int] = ()) -> list[str]:
    """Return the line at which the values part, and then the lines that made what it uses.

    `up_to` are values further on, if only a transplant of those has made the runs agree.
    """
    side = run.name == "B"
    at, counterpart = parting.at[side], run.other[parting.at[not side]]
    entry = run[at]
    names = [name for name in other_arguments(entry, counterpart) if name != "size"]
    numbers = [entry.arguments.get(name) for name in names]
    if entry.operation != counterpart.operation:  # small whole numbers, such as axes, would match by chance
        numbers = [number for number in numbers if isinstance(number, float)]
    setting = setting_line(run, numbers, [entry.location, entry.module_location], at)
    between = [run[p].location for p in sorted(run.ancestors(up_to) & parting.regions[side]) if p > at]
    operand = [_missing_step(run, parting), run[parting.operands[side]].location] if parting.operands else []
    odd_inputs = (run.original(source) for source in run.inputs(at) if not _stands_alike(run, source))
    makers = [run[position].location for position in sorted(odd_inputs, reverse=True)]
    return ranked_lines(run, entry.location, [*between, setting, *operand, entry.module_location, *makers])


def ranked_lines(run: Run, first: str, others: Sequence[str]) -> list[str]:
    """The source only breaks ties: of the lines that follow the first, one that the other run lacks comes before."""
    others = [*others, *(() if _is_lone(run, first) else [sole_suspect(run, first)])]
    others = [line for line in others if line and own_line(line) != own_line(first)]
    return list(dict.fromkeys([first, *sorted(others, key=lambda line: not _is_lone(run, line))]))[:3]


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

    lone = {line for line in run.tape.sources if _is_lone(run, line)}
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
    rest = [] if _is_lone(run, locations[0]) else [*reversed(by_value), *sorted(found)]
    return next((tape[p].location for p in (*firsts, *rest) if _is_lone(run, tape[p].location)), "")


def kind_of(run: Run, parting: Parting) -> Kind:
    """Name the part of the program in which the place lies."""
    at = parting.at[run.name == "B"]
    entry, tape = run[at], run.tape
    if parting.reason == "dtype":
        return "dtype"
    twin = run.other[parting.at[run.name != "B"]]
    is_same_line = not _is_lone(run, entry.location) and not _is_lone(run, entry.module_location)
    is_same_code = is_same_line or entry.random or parting.reason == "operand"
    if entry.in_model and twin.in_model and entry.training != twin.training and is_same_code:
        return "train_eval_mode"
    origin = parting.operands[run.name == "B"] if parting.operands else at
    if parting.stage == "kept":
        return "weight_edit"
    if parting.stage == "updated":
        is_earlier = origin < min(tape.marked("loss"), default=0) or not entry.operation
        return "optimizer_state" if is_earlier else "unexplained" if parting.reason == "nothing" else "optimizer"
    if parting.stage == "gradient" and parting.reason != "cut":
        is_own_backward = entry.forward >= 0 and entry.location == run[entry.forward].location
        if not is_own_backward:
            return "unexplained" if parting.reason == "nothing" else "gradient_transform"
        at = entry.forward
    lineage = run.ancestors([parting.roots[run.name == "B"], *tape.marked("loss")])
    weighted = _with_descendants(run, {position for position in lineage if run[position].weight}, lineage)
    start = run.ancestors((position for position in lineage if run[position].weight), past_weights=True)
    # An operand that both runs have is just another weight, unless a line of this run's own has made it.
    is_own = not run.is_shared(origin) or _is_lone(run, run[run.original(origin)].location)
    if (origin if is_own else at) in start and not any(run[position].phase == "backward" for position in start):
        return "initial_weights"
    if any(run[position].weight and run.original(position) == at for position in lineage):
        return "weight_edit"  # the last update agreed
    if parting.reason == "random" or (entry.random and at not in lineage):  # unused numbers only shift later ones
        return "rng_stream"
    if parting.reason == "nothing" and entry.phase != "python" and entry.operation:
        return "unexplained"
    if parting.stage == "result":
        layers = [position for position in lineage if is_product(run[position])]
        return (
            "architecture" if entry.in_model or at in _with_descendants(run, set(layers), lineage) else "input_values"
        )
    return _in_training(run, at, origin, lineage, weighted)


def is_selection(run: Run, parting: Parting) -> bool:
    """Whether the runs part where they choose rows of the same data, and not where they compute with them."""
    at = parting.at[run.name == "B"]
    are_indices = run[at].dtype == "int64" and at not in run.tape.marked("inputs")
    return (are_indices and (run[at].random or run[at].phase == "python")) or (run.is_shared(at) and not run.twins(at))


def is_product(entry: Entry) -> bool:
    return any(word in entry.operation for word in _PRODUCTS)


def _in_training(run: Run, at: int, origin: int, lineage: set[int], weighted: set[int]) -> Kind:
    """The model is all that leads up to the last layer, and the rest of its module. The loss is what follows."""
    roles: tuple[Role, ...] = ("inputs", "targets")
    batch, other_batch = ([p for role in roles for p in own.tape.marked(role)] for own in (run, run.other))
    unlike = [position for position in batch if run.distance_to(position, other_batch) > run.limit(position)]
    if not run.ancestors(unlike).isdisjoint({at, origin} - weighted):
        return "input_values"
    from_data = _with_descendants(run, set(batch), lineage)

    def takes_weights(position: int) -> bool:
        return any(p in weighted and p not in from_data and run[p].shape for p in run.inputs(position))

    trained = (position for position in lineage if run[position].needs_grad and run[position].shape)
    layers = [p for p in trained if (p in from_data or is_product(run[p])) and takes_weights(p)]
    meeting = min(_with_descendants(run, {at}, lineage) & weighted, default=at)  # where it first meets the weights
    if is_product(run[meeting]) and takes_weights(meeting) and at not in weighted and not run[at].in_model:
        return "input_values"
    in_loss = _with_descendants(run, {*run.tape.marked("targets")} - run.ancestors(run.tape.marked("inputs")), lineage)
    is_trained = run[meeting].needs_grad or meeting in run.ancestors(layers)
    in_module = run[meeting].in_model and is_trained and meeting not in in_loss
    return "architecture" if in_module or meeting in run.ancestors(layers) else "loss_function"


def _with_descendants(run: Run, positions: set[int], within: set[int]) -> set[int]:
    found = set(positions)
    for position in sorted(within):
        if not found.isdisjoint(run.inputs(position)):
            found.add(position)
    return found


def _stands_alike(run: Run, position: int) -> bool:
    """Whether the other run has this value with its numbers in the same order."""
    return any(distance(run[position], run.other[twin]) <= run.limit(position) for twin in run.twins(position))


def _missing_step(run: Run, parting: Parting) -> str:
    """The other run's operand went through a line, such as a save, that this run's did not. Return this run's like of
    that line: the one at which it does the same to the other values."""
    assert parting.operands
    other, chain = run.other, [parting.operands[run.name != "B"]]
    while (source := other.rearranged_from(chain[-1])) is not None:
        chain.append(source)
    for step in (other[position] for position in reversed(chain)):
        siblings = [
            p for p, e in enumerate(other.tape.entries) if (e.location, e.operation) == (step.location, step.operation)
        ]
        lines = [{run[t].location for t in other.twins(p) if run[t].operation == step.operation} for p in siblings]
        if any(lines) and not lines[[other[p] for p in siblings].index(step)]:
            return min(next(filter(None, lines)))
    return ""


def _assignment(number: Entry) -> tuple[str, float]:
    return number.operation, float(f"{number.arguments['value']:.12g}")


def _is_lone(run: Run, location: str) -> bool:
    text = run.tape.sources.get(own_line(location))
    return bool(text) and text not in run.other.tape.sources.values()


def _numbers_in(value: object) -> Iterator[float]:
    if isinstance(value, list | tuple):
        for item in value:
            yield from _numbers_in(item)
    elif isinstance(value, int | float) and math.isfinite(value):
        yield from (value, -value)  # as a rate is subtracted
