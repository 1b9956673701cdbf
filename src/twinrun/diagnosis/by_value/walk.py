"""Walk back from a value that the runs do not share, to the place where they part."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any, Literal

from twinrun.diagnosis.by_value.equality import are_unlike
from twinrun.diagnosis.by_value.graphs import reachable
from twinrun.diagnosis.by_value.matching import Both, Run, distance
from twinrun.diagnosis.tolerances import EPSILON, MAGNIFIED, SETTING
from twinrun.recording.tape import READ, Entry, Tape

Stage = Literal["result", "loss", "gradient", "updated", "kept"]


@dataclass(frozen=True)
class Parting:
    stage: Stage  # of the value that the walk began from
    roots: Both  # that value
    at: Both
    regions: tuple[set[int], set[int]]  # all the values between the two that are not shared
    # What sets the two operations apart: they are other calls, take other values, or come from other random numbers.
    # "cut": one stops the gradient. "nan": one makes a NaN. "nothing": the tape shows no reason.
    reason: Literal["call", "operand", "random", "dtype", "cut", "nan", "nothing"]
    operands: Both | None = None  # the other values

    def region_of(self, run: Run) -> set[int]:
        return self.regions[0] if run.name == "A" else self.regions[1]


def differ(a: Run, b: Run, pair: Both) -> bool:
    """Whether two values are further apart than rounding puts them.

    A single number says little: a mean near zero magnifies rounding, and a maximum hides a real change. So where both
    runs reduce a tensor to it in the same way, that tensor decides.
    """
    x, y = pair
    if b[y].operation == READ and are_unlike(a[x], b[y], b.limit(y)):
        return True
    if distance(a[x], b[y]) <= b.floor(y):
        return False
    while b[y].size == 1 and same_call(a, b, (x, y)) and (sources := _furthest_inputs(a, b, (x, y))):
        x, y = sources
    if (x, y) == pair:
        return distance(a[x], b[y]) > b.limit(y)
    return distance(a[x], b[y]) > b.limit(y) and not (a.is_shared(x) and b.is_shared(y) and x in b.twins(y))


def locate(a: Run, b: Run, stage: Stage, roots: Both) -> Parting:
    """A small fault may pass for rounding until later operations have magnified it. So walk again with ever tighter
    tolerances, and take the place at which the distance jumps the most."""
    found: list[tuple[float, float, Parting]] = []
    tolerance = math.inf if not b.is_shared(roots[1]) else max(b.distance(roots[1]) / 2, b.floor(roots[1]))
    while True:
        a.tolerance = b.tolerance = tolerance
        parting = _walk(a, b, stage, roots)
        x, y = parting.at
        before = max(
            [0.0, *(run.distance(p) for run, at in ((a, x), (b, y)) for p in run.inputs(at) if run.is_shared(p))]
        )
        after = min(max(a.distance(x), b.distance(y)), 1.0)
        found.append((after / max(before, b.floor(y)), tolerance, parting))
        if before <= b.floor(y) or after > MAGNIFIED * before:
            break
        tolerance = before / 2
    _, a.tolerance, parting = max(found, key=lambda trial: trial[0])
    b.tolerance = a.tolerance
    return parting


def within_rounding(a: Run, b: Run, stage: Stage, roots: Both) -> Parting | None:
    """Find what differs on the way to a value although its effect is as small as rounding: a type, or a constant.

    Shadows need none of this: they measure what a type loses, and show a constant's effect however small it is.
    """
    if b.is_exact(roots[1]):
        return None
    for run, root in ((b, roots[1]), (a, roots[0])):
        spine, types = _spine(run, root), {entry.dtype for entry in run.other.tape.entries if entry.phase != "python"}
        finest = min(types & EPSILON.keys(), key=EPSILON.__getitem__, default="")
        for position in sorted(run.ancestors([root])):
            entry = run[position]
            has_constant = any(isinstance(value, float) for value in entry.arguments.values())
            if entry.phase == "python" or not (has_constant or (position in spine and entry.dtype != finest)):
                continue
            if not (twins := [twin for twin in run.twins(position) if run.other[twin].phase != "python"]):
                continue
            pairs = [run.paired(position, twin) for twin in twins]
            if run.blur is None and position in spine and all(_is_coarser(entry, run.other[twin]) for twin in twins):
                return Parting(stage, roots, pairs[0], ({pairs[0][0]}, {pairs[0][1]}), "dtype")
            alike = [pair for pair in pairs if _name(a[pair[0]]) == _name(b[pair[1]]) and _same_inputs(a, b, pair)]
            if alike and all(_has_other_constant(a[x], b[y]) for x, y in alike):
                return Parting(stage, roots, alike[0], ({alike[0][0]}, {alike[0][1]}), "call")
    return None


def lone_cut(a: Run, b: Run, roots: Both) -> Parting | None:
    """The losses agree. Find a value through which one run lets the gradient flow, and at which the other stops it."""
    for run, root, other_root in ((b, roots[1], roots[0]), (a, roots[0], roots[1])):
        flowing, elsewhere = _reached_by_gradient(run, root), _reached_by_gradient(run.other, other_root)
        for position in sorted(run.ancestors([root]) - flowing):
            entry = run[position]
            stops = not (entry.needs_grad or entry.weight) and any(
                run[p].needs_grad or run[p].weight for p in run.inputs(position)
            )
            if stops and (twins := [twin for twin in run.twins(position) if twin in elsewhere]):
                pair = run.paired(position, twins[0])
                return Parting("gradient", roots, pair, ({pair[0]}, {pair[1]}), "cut")
    return None


def other_draw(a: Run, b: Run, parting: Parting) -> Parting | None:
    """Where the runs part at or after a draw of other numbers, find the first call that asks for others, such as more.

    That call shifts all later draws, whether or not its own numbers are used.
    """
    draws = []
    for run, region, at in zip((a, b), parting.regions, parting.at, strict=True):
        last = max((p for p in region | {at} if run[p].random and p <= at), default=-1)
        draws.append([p for p in range(last + 1) if run[p].random])
    pair = next(((x, y) for x, y in zip(*draws, strict=False) if not same_call(a, b, (x, y))), None)
    if pair is None:
        return None
    return replace(
        parting, at=pair, reason="call", regions=(parting.regions[0] | {pair[0]}, parting.regions[1] | {pair[1]})
    )


def first_non_finite(tape: Tape, position: int) -> int:
    """Walk back through the values that are not finite. An attention mask is infinite too, but its softmax is not."""
    while sources := [source for source in tape[position].inputs if not tape[source].is_finite]:
        position = next((source for source in sources if tape[source].nans), sources[0])
    return position


def same_call(a: Run, b: Run, pair: Both) -> bool:
    first, second = a[pair[0]], b[pair[1]]
    if first.phase == "python" or second.phase == "python":
        return a.tape.sources.get(first.location) == b.tape.sources.get(second.location) and _takes_as_many(a, b, pair)
    if first.code != second.code or (first.random and first.shape != second.shape):
        return False
    return _name(first) == _name(second) and not other_arguments(first, second) and _takes_as_many(a, b, pair)


def are_related(a: Run, b: Run, pair: Both) -> bool:
    """Whether two operations stand for each other: by their name, or by a value that both take."""
    of_a = {a.original(source) for source in a.inputs(pair[0])} | {a.original(pair[0])}
    of_b = {a.original(twin) for source in b.inputs(pair[1]) for twin in b.twins(b.original(source))}
    are_draws = a[pair[0]].random and b[pair[1]].random and a[pair[0]].shape == b[pair[1]].shape
    return _name(a[pair[0]]) == _name(b[pair[1]]) or are_draws or not of_a.isdisjoint(of_b)


def other_arguments(first: Entry, second: Entry) -> list[str]:
    names = first.arguments | second.arguments
    return [name for name in names if not close(first.arguments.get(name), second.arguments.get(name))]


class _Way:
    """One run's values on the way to a root."""

    def __init__(self, run: Run, root: int, region: set[int]) -> None:
        self.run = run
        self.root = root
        self.region = region
        self.firsts = _frontier(run, region, root)

    def pair_with(self, others: int, among: Sequence[int] = ()) -> Both:
        """Choose the counterpart here for a value of the other run."""
        own = self.run.other.namesake(others)
        if own is None or own not in self.run.ancestors([self.root], past_weights=True):
            # A run that only leaves something out has no value of its own. Then any on its way may be the place.
            candidates = among or self.firsts or [self.root, *sorted(self.run.ancestors([self.root]))]
            own = _most_alike(self.run.other, others, candidates)
        return self.run.paired(own, others)


def _first_apart(of_a: _Way, of_b: _Way) -> Both | None:
    for own, other in ((of_b, of_a), (of_a, of_b)):
        # If one run goes on from the other's very result, as by adding a term to the loss, that is the place.
        user = None if other.firsts else _first_user(own.run, other.run.twins(other.root), own.region)
        if user is not None:
            return other.pair_with(user, among=[other.root])
    for own, other in ((of_b, of_a), (of_a, of_b)):
        if own.firsts:
            return other.pair_with(own.firsts[0])
    return None


def _walk(a: Run, b: Run, stage: Stage, roots: Both) -> Parting:
    regions = _region(a, roots[0], stage), _region(b, roots[1], stage)
    of_a = _Way(a, roots[0], regions[0])
    of_b = _Way(b, roots[1], regions[1])
    for own, other in ((of_b, of_a), (of_a, of_b)):
        if own.run[own.root].nans and not other.run[other.root].nans:
            # A NaN marks its own way back, through any respelling.
            return Parting(stage, roots, other.pair_with(first_non_finite(own.run.tape, own.root)), regions, "nan")
    at = _first_apart(of_a, of_b) or roots
    at = _as_made(a, at[0]), _as_made(b, at[1])
    parting = _past_same_calls(a, b, Parting(stage, roots, at, regions, "call"))
    apart_before = (not all(map(run.is_shared, run.inputs(p))) for run, p in zip((a, b), parting.at, strict=True))
    if parting.at == at or parting.reason != "call" or not all(apart_before):
        return parting
    # The same calls have led past a value that matched by chance, as a sampled token may, and on to a respelling.
    earlier = _walk(a, b, stage, parting.at)
    joined = parting.regions[0] | earlier.regions[0], parting.regions[1] | earlier.regions[1]
    return replace(earlier, roots=roots, regions=joined)


def _past_same_calls(a: Run, b: Run, parting: Parting) -> Parting:
    """The same call gives the same result from the same inputs, so an input must differ, if only in its layout."""
    user = parting.at  # the latest call on the way back that computes, and does not just hand a value on
    while same_call(a, b, parting.at):
        if (operands := _furthest_inputs(a, b, parting.at)) is None:
            return replace(parting, reason="random" if b[parting.at[1]].random else "nothing")
        x, y = operands
        user = user if b[parting.at[1]].rearranges or not b[parting.at[1]].operation else parting.at
        earlier = replace(parting, at=operands, regions=(parting.regions[0] | {x}, parting.regions[1] | {y}))
        # This call is the place if it takes another of the values that both runs have, or mixes another set of rows.
        if _is_another_known_value(a, b, operands):
            return replace(parting, at=user, reason="operand", operands=operands)
        if a[x].size != b[y].size and a.is_shared(x) and b.is_shared(y) and not b.is_shared(parting.at[1]):
            origin = _past_same_calls(a, b, earlier)
            return replace(parting, at=user, reason="operand", operands=origin.operands or origin.at)
        parting = earlier
    return parting


def _is_another_known_value(a: Run, b: Run, operands: Both) -> bool:
    """Two results of the same call count only if each run has made both, as in two rounds of a loop."""
    x, y = operands
    known = [bool(run.twins(p)) and run.distance(p) <= run.floor(p) for run, p in ((a, x), (b, y))]
    if _have_same_numbers(a, b, operands):
        return False
    if same_call(a, b, operands):
        return all(known) and b[y].size > 1 and b[y].dtype in EPSILON and not b[y].random
    return any(known)


def _as_made(run: Run, position: int) -> int:
    """Where the tape has only met a tensor again, go back to the operation that made it."""
    while not run[position].operation and (source := run.rearranged_from(position)) is not None:
        position = source
    return position


def _first_user(run: Run, values: Iterable[int], region: set[int]) -> int | None:
    used = set(values)
    return min((position for position in region if not used.isdisjoint(run.inputs(position))), default=None)


def _region(run: Run, root: int, stage: Stage) -> set[int]:
    """The backward pass uses values from within a respelling of the forward pass, which ended well. Leave those out."""

    def unshared_sources(position: int) -> list[int]:
        sources = run.inputs(position)
        if stage in ("gradient", "updated") and run[position].phase == "backward":
            sources = [source for source in sources if source in run.gradients]
        return [source for source in sources if not run.is_shared(source)]

    return set() if run.is_shared(root) else reachable([root], unshared_sources)


def _frontier(run: Run, region: set[int], root: int) -> list[int]:
    """Return the values of a region whose inputs lie outside it, in the order in which they tell on the result.

    A mask or a table that one run spells in its own way is made early, but is harmless until it meets a faulty value.
    """
    spine, joins = _spine(run, root, region), dict[int, int]()
    for position in sorted(region, reverse=True):
        joins[position] = position if position in spine else joins.get(position, root)
        for source in run.inputs(position):
            joins[source] = min(joins.get(source, root), joins[position])
    firsts = [position for position in region if region.isdisjoint(run.inputs(position))]
    earliest = min(firsts, default=root)

    def rank(position: int) -> tuple[bool, int, bool, int]:
        may_be_shifted = run[position].random and position > earliest  # by a draw that only one run has made
        return may_be_shifted, joins[position], position not in spine, position

    return [_as_written(run, position, region) for position in sorted(firsts, key=rank)]


def _as_written(run: Run, position: int, region: set[int]) -> int:
    """Pass over the operations that nobody has written, to the one that they prepare.

    These are the nodes with which an exporter cuts up a value, and what a library makes for a kernel, such as a mask.
    """
    while run[position].onnx_node and run[position].rearranges and (user := _first_user(run, [position], region)):
        position = user
    call = run[position].location, run[position].site
    onward = (later for later in range(position, len(run.tape.entries)) if run[later].operation)
    within = takewhile(lambda later: (run[later].location, run[later].site) == call, onward)
    return next((later for later in within if run[later].code and later in region), position)


def _spine(run: Run, root: int, within: set[int] | None = None) -> set[int]:
    """Return the longest chain of operations that leads to a value, keeping `within` a region as long as it can."""
    depths: dict[int, int] = {}
    for position in sorted(run.ancestors([root], past_weights=True)):
        computes = not run[position].rearranges
        depths[position] = computes + max((depths[source] for source in run.inputs(position)), default=0)
    spine = [root]
    while sources := run.inputs(spine[-1]):
        spine.append(max([source for source in sources if source in (within or ())] or sources, key=depths.__getitem__))
    return set(spine)


def _most_alike(run: Run, position: int, candidates: Sequence[int]) -> int:
    """Of the other run's values, return the first that starts from the same inputs, or else makes the same call.

    An input counts by the work that went into it: an activation says more about the place than a mask does.
    """
    work = {source: len(run.ancestors([source], past_weights=True)) for source in run.inputs(position)}
    sources = {twin: amount for source, amount in work.items() for twin in run.twins(run.original(source))}

    def likeness(candidate: int) -> tuple[int, bool, bool]:
        common = {run.other.original(source) for source in run.other.inputs(candidate)} & sources.keys()
        return (
            sum(sources[source] for source in common),
            _name(run.other[candidate]) == _name(run[position]),
            bool(common) and not run.other[candidate].rearranges,
        )

    return max(candidates, key=likeness)


def _furthest_inputs(a: Run, b: Run, pair: Both) -> Both | None:
    """Return the two inputs that differ the most, if that can account for the difference between the results."""

    def apart(inputs: Both) -> float:
        return distance(a[inputs[0]], b[inputs[1]]) if a[inputs[0]].shape == b[inputs[1]].shape else math.inf

    furthest = max(zip(a.inputs(pair[0]), b.inputs(pair[1]), strict=True), key=apart, default=None)
    if furthest is None or not apart(furthest):
        return None
    is_enough = b[pair[1]].size == 1 or MAGNIFIED * apart(furthest) >= min(apart(pair), 1)
    return furthest if is_enough else None


def _have_same_numbers(a: Run, b: Run, pair: Both) -> bool:
    return a.original(pair[0]) in b.twins(b.original(pair[1]))


def _reached_by_gradient(run: Run, root: int) -> set[int]:
    reached = reachable([root], lambda position: run.inputs(position) if run[position].needs_grad else ())
    return {position for position in reached if run[position].needs_grad}


def _takes_as_many(a: Run, b: Run, pair: Both) -> bool:
    return len(a.inputs(pair[0])) == len(b.inputs(pair[1]))


def _same_inputs(a: Run, b: Run, pair: Both) -> bool:
    inputs = zip(a.inputs(pair[0]), b.inputs(pair[1]), strict=False)
    return _takes_as_many(a, b, pair) and all(distance(a[x], b[y]) <= b.floor(y) for x, y in inputs)


def _has_other_constant(first: Entry, second: Entry) -> bool:
    """Two large negative numbers mask alike, and a limit that never bites changes no bit."""
    floats = [name for name in other_arguments(first, second) if isinstance(first.arguments.get(name), float)]
    return any(isinstance(second.arguments.get(name), float) for name in floats) and first.sums != second.sums


def _is_coarser(first: Entry, second: Entry) -> bool:
    return EPSILON.get(first.dtype, 0) > EPSILON.get(second.dtype, math.inf)


def _name(entry: Entry) -> str:
    return entry.operation.removeprefix("_foreach").strip("_")


def close(first: Any, second: Any) -> bool:
    if isinstance(first, list) and isinstance(second, list):
        return len(first) == len(second) and all(map(close, first, second))
    are_numbers = isinstance(first, int | float) and isinstance(second, int | float)
    return math.isclose(first, second, rel_tol=SETTING) if are_numbers else bool(first == second)
