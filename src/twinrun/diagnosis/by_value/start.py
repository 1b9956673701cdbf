"""The weights and the batch from which a step starts, and the types in which it computes, as the tapes have them."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator

from twinrun.diagnosis.by_value.matching import Both, Run
from twinrun.diagnosis.facts import Fact, both, named
from twinrun.diagnosis.tolerances import ENOUGH_FOR_A_SPREAD, EPSILON, OTHER_SPREAD
from twinrun.recording.tape import Entry, Role

_GIVEN: tuple[Role, ...] = ("inputs", "targets")


def weights_of(run: Run) -> list[int]:
    """Return the weights in the order of their use on the way to the loss. Another pass may have met them first."""
    lineage = sorted(run.ancestors(run.tape.marked("loss")))
    users = [position for position in lineage if not run[position].weight]  # a weight is made from its earlier self
    return list(dict.fromkeys(source for user in users for source in run.inputs(user) if run[source].weight))


def unlike_weights(a: Run, b: Run) -> list[Both]:
    """Return each of B's weights that A does not have, with the one that A has in its place.

    Many start alike, as biases do. So each of A's stands for only one of B's, and first for the one used at its turn.
    """
    of_a = weights_of(a)
    of_b = weights_of(b)

    def take_out(x: int, y: int) -> None:
        if x in of_a and y in of_b and a[x].size == b[y].size and b.distance_to(y, [x]) <= b.limit(y):
            of_a.remove(x)
            of_b.remove(y)

    for x, y in list(zip(of_a, of_b, strict=False)):
        take_out(x, y)
    for y in list(of_b):
        for x in b.twins(y):
            take_out(x, y)
    if [a[x].size for x in of_a] != [b[y].size for y in of_b]:
        return []
    return list(zip(of_a, of_b, strict=True))


def describe_weights(a: Run, b: Run, unlike: list[Both]) -> str:
    count = len(weights_of(b))
    which = f"all {count}" if len(unlike) == count else f"{len(unlike)} of {count}"
    first = named((b[y].name for _, y in unlike), ", first {}", 1)
    of_a = _summary([a[x] for x, _ in unlike])
    of_b = _summary([b[y] for _, y in unlike])
    detail = f" They have {of_b} in B, and {of_a} in A." if of_a != of_b else ""
    return f"The weights start from other values: {which} tensors{first}.{detail}"


def other_shapes(a: Run, b: Run) -> Fact | None:
    """The same numbers may be cut into other tensors, so both the count and the shapes must differ."""
    sizes = sum(a[x].size for x in weights_of(a)), sum(b[y].size for y in weights_of(b))
    lone = _without_like_shape(a), _without_like_shape(b)
    if sizes[0] == sizes[1] or not all(sizes) or not any(lone):
        return None
    shapes = [f"shape {run[own[0]].shape}" if own else "no counterpart" for run, own in zip((a, b), lone, strict=True)]
    names = tuple(run[position].name for run, own in ((b, lone[1]), (a, lone[0])) for position in own)
    message = (
        f"B's loss depends on {sizes[1]:,} weights, and A's on {sizes[0]:,}. The first tensor to differ has "
        f"{shapes[1]} in B and {shapes[0]} in A.{named(names, ' Without a match: {}.', 4)}"
    )
    places = both(*(_where_made(run, own[0]) if own else "" for run, own in zip((a, b), lone, strict=True)))
    return Fact("architecture", 0, message, places, sizes, names)


def other_scale(a: Run, b: Run) -> Iterator[Fact]:
    """Another model shifts all draws, so its values differ anyway. Matrices of one shape should keep their scale."""
    of_a = _matrices_by_shape(a)
    for shape, of_b in _matrices_by_shape(b).items():
        for x, y in zip(of_a[shape], of_b, strict=False):
            if max(a[x].length, b[y].length) > OTHER_SPREAD * min(a[x].length, b[y].length):
                values = _summary([a[x]]), _summary([b[y]])
                message = f"The weights of shape {b[y].shape} start with {values[1]} in B, and {values[0]} in A."
                places = both(a[a.original(x)].location, b[b.original(y)].location)
                yield Fact("initial_weights", 0, message, places, values, (b[y].name,))
                return


def describe_batch(a: Run, b: Run) -> str:
    """Say how the inputs or the targets of the first pass differ, if their shapes or their sums show it."""
    for role in _GIVEN:
        for x, y in zip(a.tape.marked(role)[:1], b.tape.marked(role), strict=False):
            if _is_used_by_other(a, x) and _is_used_by_other(b, y):
                continue
            if a[x].size != b[y].size:
                return f"The batch's {role} have the shape {a[x].shape} in A, and {b[y].shape} in B."
            of_a = _summary([a[x]])
            of_b = _summary([b[y]])
            if of_a and of_b and of_a != of_b:
                return f"The batch's {role} have other values: {of_a} in A, and {of_b} in B."
    return ""


def other_types(a: Run, b: Run, step: int) -> Fact | None:
    """A run that only upcasts some values, as eager attention does for its softmax, has the same narrowest type."""
    first = _narrowest(a)
    second = _narrowest(b)
    if first is None or second is None or first.dtype == second.dtype:
        return None
    places = both(first.autocast or first.location, second.autocast or second.location)
    message = f"B computes in {second.dtype}, and A in {first.dtype}."
    return Fact("dtype", step, message, places, (first.dtype, second.dtype))


def _narrowest(run: Run) -> Entry | None:
    """Return the first value of the narrowest type among those that the gradient goes through."""
    lineage = (run[position] for position in sorted(run.ancestors(run.tape.marked("loss"))))
    trained = [entry for entry in lineage if entry.needs_grad and entry.dtype in EPSILON]
    return max(trained, key=lambda entry: EPSILON[entry.dtype], default=None)


def _matrices_by_shape(run: Run) -> dict[tuple[int, ...], list[int]]:
    """One run may keep a matrix transposed."""
    found = defaultdict(list)
    for position in weights_of(run):
        if len(run[position].shape) > 1 and run[position].size >= ENOUGH_FOR_A_SPREAD:
            found[tuple(sorted(run[position].shape))].append(position)
    return found


def _without_like_shape(run: Run) -> list[int]:
    others = Counter(run.other[position].size for position in _own_weights(run.other))
    lone = []
    for position in _own_weights(run):
        others[run[position].size] -= 1
        if others[run[position].size] < 0:
            lone.append(position)
    return lone


def _own_weights(run: Run) -> list[int]:
    """Leave out those that the other run uses too, if only as constants."""
    used = run.other.ancestors(run.other.tape.marked("loss"))
    return [position for position in weights_of(run) if used.isdisjoint(run.twins(position))]


def _is_used_by_other(run: Run, position: int) -> bool:
    return not run.other.ancestors(run.other.tape.marked("loss")).isdisjoint(run.twins(position))


def _where_made(run: Run, weight: int) -> str:
    return run[min(run.ancestors([weight], past_weights=True))].location


def _summary(entries: list[Entry]) -> str:
    count = sum(entry.size for entry in entries)
    if not count or any(entry.sums is None or len(entry.sums) < 3 for entry in entries):
        return ""
    mean = sum(entry.sums[2] for entry in entries if entry.sums) / count
    spread = math.sqrt(max(sum(entry.length**2 for entry in entries) / count - mean**2, 0))
    return f"mean {mean if abs(mean) > 1e-6 * spread else 0:.4g} with spread {spread:.4g}"
