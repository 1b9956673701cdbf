"""The rows that each run trained on, numbered so that the same row has the same number in both."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from twinrun.diagnosis.tolerances import sketch_tolerance
from twinrun.recording.trace import NamedArrays, Trace

MOST_ROWS = 1_000_000
Numbers = NDArray[np.intp]
Sketches = NDArray[np.float32]


@dataclass
class Stream:
    inputs: Numbers
    targets: Numbers
    steps: Numbers  # of each row
    sizes: Numbers  # rows per update
    total: int  # rows in the whole run, even where it has more than MOST_ROWS
    sample: NamedArrays  # its first rows, as 'x' and 'y'

    def __len__(self) -> int:
        return len(self.inputs)

    @cached_property
    def distinct(self) -> Numbers:
        return np.unique(self.inputs)

    @cached_property
    def batch_size(self) -> int:
        """The largest size that is not a rare exception."""
        sizes, counts = np.unique(self.sizes, return_counts=True)
        return int(sizes[counts >= 0.25 * counts.max()].max())

    @property
    def has_short_batches(self) -> bool:
        return bool((self.sizes < self.batch_size).any())

    @cached_property
    def visits(self) -> Numbers:
        return np.unique(self.inputs, return_counts=True)[1]

    @property
    def repeats(self) -> bool:
        """Whether it came back to its rows, so that it has shown them all."""
        return len(self) >= 1.5 * len(self.distinct)

    @cached_property
    def shuffles(self) -> bool:
        """Whether a row is followed by other rows from one pass to the next."""
        neighbours = np.unique(self.inputs[:-1] * (self.inputs.max() + 1) + self.inputs[1:])
        order = self.inputs.tobytes()
        # Equal rows have several neighbours in a fixed order too, but then the run's whole beginning comes again.
        comes_again = order.find(order[: len(order) // 3], self.inputs.itemsize) > 0
        return self.repeats and len(neighbours) > 1.3 * len(self.distinct) and not comes_again

    @property
    def rows_per_pass(self) -> int:
        return round(len(self) / float(np.median(self.visits)))

    def step_at(self, position: int) -> int:
        return int(self.steps[min(position, len(self) - 1)])


def make_streams(a: Trace, b: Trace) -> tuple[Stream, Stream]:
    (rows_a, steps_a, total_a), (rows_b, steps_b, total_b) = _gather(a), _gather(b)
    programs = a.programs + b.programs
    inputs = number_together(rows_a[:, :2], rows_b[:, :2], [program.input_shape for program in programs])
    targets = number_together(rows_a[:, 2:], rows_b[:, 2:], [program.target_shape or [] for program in programs])
    sizes = [np.unique(steps, return_counts=True)[1] for steps in (steps_a, steps_b)]
    return (
        Stream(inputs[0], targets[0], steps_a, sizes[0], total_a, a.sample),
        Stream(inputs[1], targets[1], steps_b, sizes[1], total_b, b.sample),
    )


def number_together(first: Sketches, second: Sketches, shapes: Iterable[list[int]] = ()) -> tuple[Numbers, Numbers]:
    """Give sketches that differ by no more than rounding one number. `shapes` are those of the rows."""
    points = np.zeros((len(first) + len(second), 2), np.float32)
    points[:, : first.shape[1]] = np.concatenate([first, second])
    _, examples, numbers = np.unique(points.view(np.int64).ravel(), return_index=True, return_inverse=True)
    if (
        len(first)
        and len(second)
        and not np.array_equal(np.unique(numbers[: len(first)]), np.unique(numbers[len(first) :]))
    ):
        from scipy.sparse import coo_array
        from scipy.sparse.csgraph import connected_components
        from scipy.spatial import KDTree

        distinct = points[examples].astype(np.float64)
        width = max(map(math.prod, shapes), default=1)
        radius = sketch_tolerance(width) * float(np.median(np.abs(distinct).sum(axis=1)))
        near = KDTree(distinct).query_pairs(radius, output_type="ndarray")
        links = coo_array((np.ones(len(near)), (near[:, 0], near[:, 1])), shape=(len(distinct),) * 2)
        numbers = connected_components(links, directed=False)[1].astype(np.intp)[numbers]
    return numbers[: len(first)], numbers[len(first) :]


def _gather(trace: Trace) -> tuple[NDArray[np.float32], Numbers, int]:
    """Follow the weights of one update only: a second optimizer has its own data, or the same again."""
    own = [k for k, step in enumerate(trace.steps, start=1) if step.rows]
    first = trace.updated(own[0]) if own else frozenset()
    own = [k for k in own if not first or not first.isdisjoint(trace.updated(k) or first)]
    sizes = np.array([trace.steps[k - 1].rows for k in own], np.intp)
    kept = own[: max(1, int(np.searchsorted(sizes.cumsum(), MOST_ROWS)))]
    rows = np.concatenate([np.zeros((0, 3), np.float32), *(trace.rows(trace.steps[k - 1]) for k in kept)])
    return rows, np.repeat(np.array(kept, np.intp), sizes[: len(kept)]), int(sizes.sum())
