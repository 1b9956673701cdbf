"""How near each value of one run comes to any value of the other. Distances are shares of a value's length."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from functools import cached_property
from itertools import groupby, islice, permutations
from typing import Any

import numpy as np

from twinrun.diagnosis import tolerances
from twinrun.diagnosis.by_value.graphs import reachable
from twinrun.diagnosis.tolerances import EPSILON, SINGLE
from twinrun.recording.records import own_line
from twinrun.recording.tape import MASKED, NUMBER, SAMPLE, Array, Entry, Tape, sample_places, unmasked

Both = tuple[int, int]  # a position on A's tape, and one on B's
_MOST_CANDIDATES = 24  # of those with the nearest lengths
_MOST_LAYOUTS = 120  # all orders of five axes
_FIRST_GRADIENT = "ones_like"  # with which a backward pass begins
_FIRST_ROWS = 64
_NARROWEST_ROW = 3  # fewer numbers in a row would match by chance
_UNRELATED = 0.5  # values whose samples are this far apart are not compared in full
_FEWEST_BITS = 20  # and so would a row of whole numbers that says less, such as one of spikes


def gap(first: Array, second: Array) -> float:
    """The distance between two arrays, as a share of the longer one."""
    if first.size != second.size:
        return math.inf
    first, second = (values.ravel().astype(np.float64, copy=False) for values in (first, second))
    with np.errstate(over="ignore", invalid="ignore"):
        longer = max(np.linalg.norm(first), np.linalg.norm(second))
        if longer < -MASKED and math.isfinite(apart := np.linalg.norm(first - second)):  # nothing is masked or NaN
            return float(apart / (longer or 1))
    if (np.abs(first) < -MASKED).any():  # else these are large numbers, and no mask
        first, second = unmasked(first), unmasked(second)
    finite = np.isfinite(first)
    if not np.array_equal(finite, np.isfinite(second)):
        return math.inf
    if not finite.all():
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
        return _gap_of_wholes(first, second, first.values)
    moved = 0.0
    if first.projection is not None and second.projection is not None:  # it sees rows that have changed places
        moved = abs(first.projection - second.projection) / (tolerances.PROJECTION * first.length or 1)
    return max(gap(_sample(first), _sample(second)), sums_distance(first, second), moved)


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


def distance_in_any_layout(entry: Entry, candidate: Entry, enough: float = 0.0) -> float:
    """Other orders of the axes are tried only if the given one is not near `enough`."""
    if (in_order := distance(entry, candidate)) <= enough or entry.values is None:
        return in_order
    if entry.is_whole and candidate.is_whole:
        turned = _nearest_layout(candidate, entry)
        return in_order if turned.flags.c_contiguous else min(in_order, _gap_of_wholes(candidate, entry, turned))
    # Of a large tensor there is only a sample, which tells nothing if the layouts differ.
    return in_order if in_order < 0.1 else sums_distance(entry, candidate)


def laid_out_like(entry: Entry, model: Entry) -> Array | None:
    """Return a value's numbers with its axes in the order that comes nearest to another value of its size."""
    if entry.values is None or model.values is None or not (entry.is_whole and model.is_whole):
        return None
    return _nearest_layout(entry, model).ravel()


class Run:
    """One run's tape, matched against the other's."""

    other: "Run"

    def __init__(self, name: str, tape: Tape, coarsest: float) -> None:
        self.name = name
        self.tape = tape
        self._coarsest = coarsest
        self.blur: list[float] | None = None  # on a tape of shadows: the rounding that each has taken in
        self.drift = 0.0  # by which rounding had parted the weights before this step
        self.tolerance = math.inf  # the walk lowers it to look for a smaller difference
        self._twins: dict[int, list[tuple[float, int]]] = {}
        self._distances: dict[int, float] = {}
        self._joint_blur: dict[int, float] = {}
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
        return reachable(positions, lambda p: self.inputs(p) if past_weights or not self[p].weight else ())

    def of(self, pair: Both) -> int:
        """Return this run's half of a pair."""
        return pair[0] if self.name == "A" else pair[1]

    def paired(self, own: int, others: int) -> Both:
        return (own, others) if self.name == "A" else (others, own)

    def is_shared(self, position: int) -> bool:
        return self.distance(position) <= self.limit(position)

    def limit(self, position: int) -> float:
        """Rounding alone may move a value so far."""
        usual = max(tolerances.limit(self._epsilon(position)), tolerances.DRIFT_IN_VALUES * self.drift)
        return min(usual, self.tolerance)

    def floor(self, position: int) -> float:
        """Any respelling may move a value so far, so a smaller difference shows nothing."""
        return max(tolerances.floor(self._epsilon(position)), tolerances.DRIFT_IN_VALUES / 3 * self.drift)

    def is_exact(self, position: int) -> bool:
        """Whether a value is a shadow that no rounding has got into, in this run or in the other."""
        return self._epsilon(position) < tolerances.EXACT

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
        alike = (self.other[other] for other in others if self.other[other].size == self[position].size)
        limit = self.limit(position)
        nearest = min((self._distance_in_any_layout(position, other, limit) for other in alike), default=None)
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
        return nearest if is_shuffled else min(nearest, self.other._distance_to_rows(entry, self.limit(position)))

    def _neighbours(self, position: int) -> list[tuple[float, int]]:
        if position not in self._twins:
            found = []
            limit = min(tolerances.limit(self._own_epsilon(position)), self.tolerance)
            for alike in self.other._nearest_in_length(self[position]):
                apart = self._distance_in_any_layout(position, self.other[alike[0]], limit)
                found += [(apart, twin) for twin in alike]
            self._twins[position] = found
        return self._twins[position]

    def _distance_in_any_layout(self, position: int, candidate: Entry, limit: float) -> float:
        entry = self[position]
        in_type = max(tolerances.limit(self.epsilons[position]), tolerances.DRIFT_IN_VALUES * self.drift)
        if sums_distance(entry, candidate) > 100 * min(in_type, self.tolerance if self.blur is None else math.inf):
            return math.inf
        return distance_in_any_layout(entry, candidate, limit)

    def _own_epsilon(self, position: int) -> float:
        return self.epsilons[position] if self.blur is None else self.blur[position]

    def _epsilon(self, position: int) -> float:
        """An exact shadow is no nearer to its like than the rounding that has got into that.

        The values of an earlier step have no shadows. They are often near, as the last weights are, but are no like.
        """
        if self.other.blur is None or not self.other._is_blurred:
            return self._own_epsilon(position)
        if position not in self._joint_blur:
            is_shadowed = bool(self[position].shadowing)
            now = self.other.tape.last_step if is_shadowed else 0
            apart, nearest = min((own for own in self._neighbours(position) if own[1] >= now), default=(math.inf, 0))
            theirs = self.other.blur[nearest]
            is_its_like = apart <= max(tolerances.limit(theirs), tolerances.floor(theirs))
            self._joint_blur[position] = max(self._own_epsilon(position), theirs if is_its_like else 0.0)
        return self._joint_blur[position]

    @cached_property
    def _is_blurred(self) -> bool:
        return any(blur >= tolerances.EXACT for blur in self.blur or ())

    def _nearest_in_length(self, entry: Entry) -> list[list[int]]:
        """Return groups of equal values."""
        groups, squares = self._by_size.get(entry.size, ([], np.zeros(0)))
        if not entry.sums:
            return []
        middle = int(np.searchsorted(squares, entry.sums[0]))
        start = max(middle - _MOST_CANDIDATES, 0)
        order = np.argsort(np.abs(squares[start : middle + _MOST_CANDIDATES] - entry.sums[0]), kind="stable")
        return [groups[start + place] for place in order[:_MOST_CANDIDATES]]

    def _distance_to_rows(self, entry: Entry, limit: float) -> float:
        if (rows := _projected_rows(entry)) is None or not rows.any() or _has_few_possible_rows(entry):
            return math.inf
        if (width := entry.shape[-1]) not in self._row_trees:
            from scipy.spatial import KDTree

            distinct = (self[alike[0]] for groups, _ in self._by_size.values() for alike in groups)
            blocks = [_projected_rows(own) for own in distinct if own.shape[-1:] == [width]]
            known = [block for block in blocks if block is not None]
            self._row_trees[width] = KDTree(_distinct(np.concatenate(known)), balanced_tree=False) if known else None
        if (tree := self._row_trees[width]) is None:
            return math.inf
        # The search is slow for a row that has no near one, so a few are tried first.
        stride = max(len(rows) // _FIRST_ROWS, 1)
        of_some = float(np.linalg.norm(tree.query(rows[::stride])[0]) / np.linalg.norm(rows))
        if stride == 1 or of_some > limit:
            return of_some * math.sqrt(stride)
        return float(np.linalg.norm(tree.query(rows)[0]) / np.linalg.norm(rows))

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
        """For each size, the groups of equal values and their sums of squares, in the order of those."""
        groups = defaultdict[tuple[int, float, int, tuple[int, ...]], list[int]](list)
        for position, entry in enumerate(self.tape.entries):
            if entry.sums:
                groups[entry.size, entry.sums[0], entry.checksum, tuple(entry.shape)].append(position)
        found = {}
        for size, of_size in groupby(sorted(groups, key=lambda key: key[:2]), key=lambda key: key[0]):
            keys = list(of_size)
            found[size] = [groups[key] for key in keys], np.array([key[1] for key in keys])
        return found

    @cached_property
    def gradients(self) -> set[int]:
        """The values of the backward pass, less those that a custom function only computes again from saved tensors."""
        found: set[int] = set()
        for position, entry in enumerate(self.tape.entries):
            sources = self.inputs(position)
            takes_gradient = any(source in found or self[source].operation == _FIRST_GRADIENT for source in sources)
            if entry.phase == "backward" and (takes_gradient or not entry.in_custom_backward):
                found.add(position)
        return found

    @cached_property
    def epsilons(self) -> list[float]:
        """A value is as exact as the coarsest type on the way to it."""
        found: list[float] = []
        for entry in self.tape.entries:
            own = max(EPSILON.get(entry.dtype, SINGLE), SINGLE, self._coarsest)
            found.append(max([own, *(found[source] for source in entry.inputs)]))
        return found


def _sample(entry: Entry) -> Array:
    assert entry.values is not None
    return entry.values[sample_places(entry.size)] if entry.is_whole and entry.size > SAMPLE else entry.values


def _gap_of_wholes(first: Entry, second: Entry, values: Array) -> float:
    """`values` are those of the first, in some layout. Most values are unrelated, which a sample shows."""
    assert second.values is not None
    if not (first.is_ordinary and second.is_ordinary):
        return gap(values, second.values)
    longer = max(first.length, second.length) or 1
    if first.size > 4 * SAMPLE:
        sampled = np.subtract(_at_sample_places(values), _sample(second), dtype=np.float64)
        if (estimate := float(np.linalg.norm(sampled)) * math.sqrt(first.size / SAMPLE) / longer) > _UNRELATED:
            return min(estimate, 2.0)
    return gap(values, second.values)


def _nearest_layout(entry: Entry, model: Entry) -> Array:
    """Return a view. Only a few numbers decide, unless they leave a tie, as the zeros of a sparse value do."""
    assert entry.values is not None and model.values is not None
    wanted = model.values
    layouts = list(_layouts(entry.values, entry.shape, model.shape))
    if len(layouts) > 1 and entry.size > 4 * SAMPLE:
        gaps = [gap(_at_sample_places(layout), _sample(model)) for layout in layouts]
        layouts = [layout for layout, apart in zip(layouts, gaps, strict=True) if not apart > min(gaps)]
    return min(layouts, key=lambda layout: gap(layout, wanted)) if len(layouts) > 1 else layouts[0]


def _at_sample_places(values: Array) -> Array:
    return np.asarray(values.flat[sample_places(values.size)])


def _layouts(values: Array, shape: list[int], wanted: list[int]) -> Iterator[Array]:
    yield values
    shape = [length for length in shape if length != 1]
    wanted = [length for length in wanted if length != 1]
    if sorted(shape) == sorted(wanted):
        for axes in islice(permutations(range(len(shape))), 1, _MOST_LAYOUTS):
            if [shape[axis] for axis in axes] == wanted:
                yield values.reshape(shape).transpose(axes)


def _distinct(rows: Array) -> Array:
    """Projected rows that agree in their first number agree in all."""
    return np.asarray(rows[np.unique(rows[:, 0], return_index=True)[1]])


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
    values = entry.values
    if not entry.is_ordinary:
        values = np.nan_to_num(unmasked(values.astype(np.float64)), posinf=0, neginf=0)
    width = entry.shape[-1]
    return np.asarray(values.reshape(-1, width) @ np.random.default_rng(0).standard_normal((width, 4)))
