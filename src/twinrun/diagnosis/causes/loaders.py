"""What two DataLoaders declare. Under augmentation no row comes twice, so the rows themselves cannot show it."""

import math
from collections.abc import Iterator

from twinrun.diagnosis.facts import DroppedRows, Fact, OtherBatchSize, OtherDatasetSize, OtherOrder
from twinrun.diagnosis.pair import Pair
from twinrun.recording.records import SHUFFLES
from twinrun.recording.trace import Trace


def are_augmented(pair: Pair) -> bool:
    """Whether both runs met more rows than their datasets have."""
    return all(
        0 < rows_per_pass(trace) < len(rows.distinct) for (_, trace), rows in zip(pair.sides, pair.streams, strict=True)
    )


def same_passes(pair: Pair) -> bool:
    a, b = pair.streams
    return math.ceil(a.total / rows_per_pass(pair.a)) == math.ceil(b.total / rows_per_pass(pair.b))


def differences(pair: Pair) -> Iterator[Fact]:
    ours, theirs, rows = pair.a.loader(1), pair.b.loader(1), (rows_per_pass(pair.a), rows_per_pass(pair.b))
    if not (ours and theirs and all(rows)) or pair.a.ranks != pair.b.ranks:
        return
    sizes = pair.a.steps[0].rows, pair.b.steps[0].rows
    if rows[0] != rows[1]:
        yield OtherDatasetSize(step=1, places=pair.data_places(1), values=rows)
    elif sizes[0] != sizes[1]:
        yield OtherBatchSize(step=1, places=pair.data_places(1), values=sizes)
    elif ours.drop_last != theirs.drop_last:
        side, short = ("A", ours) if ours.drop_last else ("B", theirs)
        left_out, step = rows[0] % ((short.batch_size or 1) * pair.a.ranks), rows[0] // sizes[0] + 1
        if left_out and step <= pair.common:
            used = rows[0] - left_out * ours.drop_last, rows[0] - left_out * theirs.drop_last
            yield DroppedRows(step=step, places=pair.data_places(1, side), values=used, side=side, short_batch=True)
    orders = [trace.steps[0].order for trace in (pair.a, pair.b)]
    first, second = (order if order and order.how == SHUFFLES else None for order in orders)
    if (first and first.shared) != (second and second.shared):  # only one shuffles, or only one has its own generator
        side, habits = "B" if second else "A", (first and first.how, second and second.how)
        yield OtherOrder(step=1, places=pair.data_places(1, side), values=habits, side=side)


def rows_per_pass(trace: Trace) -> int:
    """It is 0 unless the loader's items are the rows: not so for a batch of graphs."""
    loader, first = trace.loader(1), trace.steps[0]
    if loader and loader.batch_size and first.rows == loader.batch_size * first.passes * trace.ranks:
        return loader.rows or 0
    return 0
