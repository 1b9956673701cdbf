"""How near each value of one run comes to any value of the other. Distances are shares of a value's length."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from functools import cached_property
from itertools import islice, permutations
from typing import Any

import numpy as np

from twinrun.diagnosis.tolerances import EPSILON, SINGLE, Precision
from twinrun.recording.records import own_line
from twinrun.recording.tape import NUMBER, SAMPLE, Array, Entry, Tape, sample_places, unmasked

_MOST_CANDIDATES = 24  # of those with the nearest lengths
_MOST_LAYOUTS = 120  # all orders of five axes
_NARROWEST_ROW = 3  # fewer numbers in a row would match by chance
_FEWEST_BITS = 20  # and so would a row of whole numbers that says less, such as one of spikes


def gap(first: Array, second: Array) -> float:
    """The distance between two arrays, as a share of the longer one."""
    if first.size != second.size:
        return math.inf
    first, second = (unmasked(values.ravel().astype(np.float64)) for values in (first, second))
    if not np.array_equal(finite := np.isfinite(first), np.isfinite(second)):
        return math.inf
    first, second = first[finite], second[finite]
    with np.errstate(over="ignore", invalid="ignore"):
        return float(np.linalg.norm(first - second) / (max(np.linalg.norm(first), np.linalg.norm(second)) or 1))


def distance(first: Entry, second: Entry) -> float:
    """Compare two values number by number, in the order in which they stand."""
    if first.size != second.size:
        return math.inf
    if first.values is None or second.values is None:
        return sums_distance(first, second)
    if first.checksum == second.checksum and first.sums == second.sums:
        return 0.0
    if first.is_whole and second.is_whole:
        return gap(first.values, second.values)
    return max(gap(_sample(first), _sample(second)), sums_distance(first, second))


def sums_distance(first: Entry, second: Entry) -> float:
    """What can be said whatever the order of the numbers."""
    if first.sums is None or second.sums is None:
        return 0.0
    if first.nans != second.nans:
        return math.inf
    # The sum itself may be near zero, so it is measured against the sum of the sizes.
    largest = [max(pair) for pair in zip(first.sums, second.sums, strict=False)]
    scales = [2 * largest[0], *largest[1:2] * 2]
    return max(abs(x - y) / (scale or 1) for x, y, scale in zip(first.sums, second.sums, scales, strict=False))


def laid_out_like(entry: Entry, model: Entry) -> Array | None:
    """Return a value's numbers with its axes in the order that comes nearest to another value of its size."""
    if entry.values is None or model.values is None or not (entry.is_whole and model.is_whole):
        return None
    wanted = model.values
    return min(_layouts(entry.values, entry.shape, model.shape), key=lambda values: gap(values, wanted))


class Run:
    """One run's tape, matched against the other's."""

    other: "Run"

    def __init__(self, name: str, tape: Tape, coarsest: float) -> None:
        self.name, self.tape, self._coarsest = name, tape, coarsest
        self.drift = 0.0  # by which rounding had parted the weights before this step
        self.tolerance = math.inf  # the walk lowers it to look for a smaller difference
        self._twins: dict[int, list[tuple[float, int]]] = {}
        self._distances: dict[int, float] = {}
        self._row_trees: dict[int, Any] = {}

    @staticmethod
    def pair(a: Tape, b: Tape, coarsest: float = 0.0) -> tuple["Run", "Run"]:
        """`coarsest` is the epsilon of a type that the tapes do not show, such as TF32."""
        first, second = Run("A", a, coarsest), Run("B", b, coarsest)
        first.other, second.other = second, first
        return first, second

    def __getitem__(self, position: int) -> Entry:
        return self.tape[position]

    def inputs(self, position: int) -> list[int]:
        """Plain numbers are left out: they match too often by chance."""
        return [source for source in self.tape[position].inputs if self.tape[source].dtype != NUMBER]

    def ancestors(self, positions: Iterable[int], past_weights: bool = False) -> set[int]:
        """Return the values that these are made from, and themselves. A weight's own history is the earlier steps'."""
        found, waiting = set(), list(positions)
        while waiting:
            if (position := waiting.pop()) not in found:
                found.add(position)
                waiting += self.inputs(position) if past_weights or not self[position].weight else ()
        return found

    def is_shared(self, position: int) -> bool:
        return self.distance(position) <= self.limit(position)

    def limit(self, position: int) -> float:
        """Rounding alone may move a value so far."""
        return min(max(Precision(self._epsilons[position], 0).step, 30 * self.drift), self.tolerance)

    def floor(self, position: int) -> float:
        """Any respelling may move a value so far, so a smaller difference shows nothing."""
        return max(8 * self._epsilons[position], 10 * self.drift)

    def twins(self, position: int) -> list[int]:
        """Return the other run's values that are this one, perhaps with their axes in another order."""
        limit = self.limit(position)
        return sorted(twin for apart, twin in self._neighbours(position) if apart <= limit)

    def distance(self, position: int) -> float:
        """To the nearest twin. A slice or a concatenation of whole rows counts too."""
        chain = [position]  # what only rearranges a value is as near as that value
        while chain[-1] not in self._distances and (source := self.rearranged_from(chain[-1])) is not None:
            chain.append(source)
        nearest = math.inf
        for link in reversed(chain):
            if link not in self._distances:
                self._distances[link] = (
                    nearest if nearest <= self.floor(link) else min(nearest, self._own_distance(link))
                )
            nearest = self._distances[link]
        return nearest

    def distance_to(self, position: int, others: list[int]) -> float:
        """The distance to the nearest of some values of the other run. If that has cut them up otherwise, to any."""
        entry, limit = self[position], self.limit(position)
        alike = (self.other[other] for other in others if self.other[other].size == entry.size)
        nearest = min((self._distance_in_any_layout(entry, other, limit) for other in alike), default=None)
        return self.distance(position) if nearest is None else nearest

    def error(self, position: int) -> float:
        """The distance to a twin, or failing that to the nearest value that the same operation makes."""
        if self.is_shared(position):
            return self.distance(position)
        entry = self[position]
        alike = (self.other[group[0]] for group in self.other._nearest_in_length(entry))
        return min((distance(entry, other) for other in alike if other.operation == entry.operation), default=math.inf)

    def namesake(self, position: int) -> int | None:
        """Return the other run's value from the same call in a line of the same text, if both make it as often."""
        key = self._call_of(self[position])
        own, others = self._by_call[key], self.other._by_call[key]
        return others[own.index(position)] if len(own) == len(others) else None

    def original(self, position: int) -> int:
        """Go back through the operations that only rearrange a value."""
        while (source := self.rearranged_from(position)) is not None:
            position = source
        return position

    def rearranged_from(self, position: int) -> int | None:
        entry, sources = self[position], self.inputs(position)
        return sources[0] if entry.rearranges and sources and self[sources[0]].size == entry.size else None

    def _own_distance(self, position: int) -> float:
        entry, neighbours = self[position], self._neighbours(position)
        nearest = min(neighbours, default=(math.inf, 0))[0]
        if entry.sums is None or not entry.size:
            return 0.0
        if nearest <= self.limit(position):
            return nearest
        # The same numbers in another order, as from a shuffle, are another value, though every row is there.
        is_shuffled = any(sums_distance(entry, self.other[twin]) <= self.floor(position) for _, twin in neighbours)
        return nearest if is_shuffled else min(nearest, self.other._distance_to_rows(entry))

    def _neighbours(self, position: int) -> list[tuple[float, int]]:
        if position not in self._twins:
            entry, found = self[position], []
            for alike in self.other._nearest_in_length(entry):
                apart = self._distance_in_any_layout(entry, self.other[alike[0]], self.limit(position))
                found += [(apart, twin) for twin in alike]
            self._twins[position] = found
        return self._twins[position]

    def _distance_in_any_layout(self, entry: Entry, candidate: Entry, limit: float) -> float:
        if sums_distance(entry, candidate) > 100 * limit:
            return math.inf
        if (in_order := distance(entry, candidate)) <= limit or entry.values is None:
            return in_order
        if (values := laid_out_like(candidate, entry)) is not None:
            return gap(values, entry.values)
        # Of a large tensor there is only a sample, which tells nothing if the layouts differ.
        return in_order if in_order < 0.1 else sums_distance(entry, candidate)

    def _nearest_in_length(self, entry: Entry) -> list[list[int]]:
        """Return groups of equal values."""
        groups, squares = self._by_size.get(entry.size, ([], np.zeros(0)))
        if not entry.sums:
            return []
        order = np.argsort(np.abs(squares - entry.sums[0]), kind="stable")
        return [groups[place] for place in order[:_MOST_CANDIDATES]]

    def _distance_to_rows(self, entry: Entry) -> float:
        if (rows := _projected_rows(entry)) is None or not rows.any() or _has_few_possible_rows(entry):
            return math.inf
        if (width := entry.shape[-1]) not in self._row_trees:
            from scipy.spatial import KDTree

            distinct = (self[alike[0]] for groups, _ in self._by_size.values() for alike in groups)
            blocks = [_projected_rows(own) for own in distinct if own.shape[-1:] == [width]]
            known = [block for block in blocks if block is not None]
            self._row_trees[width] = KDTree(np.unique(np.concatenate(known), axis=0)) if known else None
        tree = self._row_trees[width]
        return math.inf if tree is None else float(np.linalg.norm(tree.query(rows)[0]) / np.linalg.norm(rows))

    def _call_of(self, entry: Entry) -> Hashable:
        return self.tape.sources.get(own_line(entry.location)), entry.module, entry.operation, entry.phase

    @cached_property
    def _by_call(self) -> defaultdict[Hashable, list[int]]:
        positions = defaultdict(list)
        for position, entry in enumerate(self.tape.entries):
            positions[self._call_of(entry)].append(position)
        return positions

    @cached_property
    def _by_size(self) -> dict[int, tuple[list[list[int]], Array]]:
        """For each size, the groups of equal values, and the sum of squares of each."""
        groups = defaultdict[int, defaultdict[object, list[int]]](lambda: defaultdict(list))
        for position, entry in enumerate(self.tape.entries):
            if entry.sums:
                groups[entry.size][entry.sums[0], entry.checksum, *entry.shape].append(position)
        return {
            size: (list(alike.values()), np.array([key[0] for key in alike]))  # type: ignore[index]
            for size, alike in groups.items()
        }

    @cached_property
    def _epsilons(self) -> list[float]:
        """A value is as exact as the coarsest type on the way to it."""
        found: list[float] = []
        for entry in self.tape.entries:
            own = max(EPSILON.get(entry.dtype, SINGLE), SINGLE, self._coarsest)
            found.append(max([own, *(found[source] for source in entry.inputs)]))
        return found


def _sample(entry: Entry) -> Array:
    assert entry.values is not None
    return entry.values[sample_places(entry.size)] if entry.is_whole and entry.size > SAMPLE else entry.values


def _layouts(values: Array, shape: list[int], wanted: list[int]) -> Iterator[Array]:
    yield values
    shape, wanted = ([length for length in lengths if length != 1] for lengths in (shape, wanted))
    if sorted(shape) == sorted(wanted):
        for axes in islice(permutations(range(len(shape))), 1, _MOST_LAYOUTS):
            if [shape[axis] for axis in axes] == wanted:
                yield values.reshape(shape).transpose(axes).ravel()


def _has_few_possible_rows(entry: Entry) -> bool:
    values = _sample(entry).astype(np.float64)
    are_whole = np.isfinite(values).all() and np.array_equal(values, values.round())
    return bool(are_whole) and entry.shape[-1] * math.log2(np.ptp(values) + 1) < _FEWEST_BITS


def _projected_rows(entry: Entry) -> Array | None:
    """Reduce each row along the last axis to four numbers, which keep the distances between rows."""
    if (
        entry.values is None
        or not entry.is_whole
        or entry.nans
        or not entry.size
        or entry.shape[-1:] < [_NARROWEST_ROW]
    ):
        return None
    rows = np.nan_to_num(unmasked(entry.values.astype(np.float64)), posinf=0, neginf=0).reshape(-1, entry.shape[-1])
    return np.asarray(rows @ np.random.default_rng(0).standard_normal((entry.shape[-1], 4)))
