"""How far apart two runs' gradients, weights or results are, taken together."""

import math

from twinrun.diagnosis import tolerances
from twinrun.diagnosis.by_value.matching import Run, distance, distance_in_any_layout, sums_distance
from twinrun.recording.tape import Entry, Role

_MOST_CANDIDATES = 3  # of the tensors with the nearest lengths


def apart(a: Run, b: Run, role: Role) -> float:
    """Return the distance between all values of a role, as a share of their joint length."""
    first = [a[position] for position in a.tape.marked(role) if a[position].length]
    second = [b[position] for position in b.tape.marked(role) if b[position].length]
    if sorted(entry.size for entry in first) != sorted(entry.size for entry in second):
        return sums_distance(_joined(first), _joined(second))  # the same numbers may be cut into other tensors
    squares = sum((min(_to_nearest(entry, first), 2) * entry.length) ** 2 for entry in second)
    return math.sqrt(squares) / (_joined(second).length or 1)


def length(run: Run, role: Role) -> float:
    return _joined([run[position] for position in run.tape.marked(role)]).length


def error(run: Run, role: Role) -> float:
    """Return the distance of all values of a role from their own shadows."""
    entries = [run[position] for position in run.tape.marked(role)]
    squares = sum((entry.error * entry.length) ** 2 for entry in entries if entry.length)
    return math.sqrt(squares) / (_joined(entries).length or 1)


def is_beyond_rounding(a: Run, b: Run, role: Role) -> bool:
    # An update is a small share of the weights, so where those are exact, the least difference counts.
    usual = tolerances.limit(tolerances.DOUBLE) if role == "gradient" else tolerances.EXACT
    return apart(a, b, role) > max(blind_spot(a, b, role), usual)


def blind_spot(a: Run, b: Run, role: Role) -> float:
    """Return the widest limit among the values of a role that are not exact."""
    blurred = [(run, position) for run in (a, b) for position in run.tape.marked(role) if not run.is_exact(position)]
    if role == "result":
        return max((max(run.limit(position), run.floor(position)) for run, position in blurred), default=0.0)
    return max((run.limit(position) for run, position in blurred), default=0.0)


def _to_nearest(entry: Entry, others: list[Entry]) -> float:
    alike = sorted((other for other in others if other.size == entry.size), key=lambda o: abs(o.length - entry.length))
    in_order = min(distance(entry, other) for other in alike[: 4 * _MOST_CANDIDATES])
    if in_order < 0.1:
        return in_order
    return min(in_order, *(distance_in_any_layout(entry, other) for other in alike[:_MOST_CANDIDATES]))


def _joined(entries: list[Entry]) -> Entry:
    sums = [sum(entry.sums[place] for entry in entries if entry.sums) for place in range(3)]
    return Entry("", [], [], "", "", sums=sums, nans=sum(entry.nans for entry in entries))
