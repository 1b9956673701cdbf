"""What two DataLoaders declare. Under augmentation no row comes twice, so the rows themselves cannot show it."""

import math
from collections.abc import Iterator, Sequence

from twinrun.diagnosis.facts import Fact, Places, by_side
from twinrun.diagnosis.pair import Pair
from twinrun.recording.records import SHUFFLES
from twinrun.recording.trace import Trace

_HABITS = {
    "shuffled": "it shuffles for each pass",
    "fixed": "it keeps one order",
    SHUFFLES: f"its {SHUFFLES}",
    None: "",
}


def differences(pair: Pair) -> Iterator[Fact]:
    a, b, rows = pair.a.loader(1), pair.b.loader(1), (rows_per_pass(pair.a), rows_per_pass(pair.b))
    if not (a and b and all(rows)) or pair.a.ranks != pair.b.ranks:
        return
    sizes = pair.a.steps[0].rows, pair.b.steps[0].rows
    if rows[0] != rows[1]:
        message = f"B's DataLoader has {rows[1]:,} rows, and A's {rows[0]:,}."
        yield Fact("data_split", 1, message, pair.data_places(1), rows)
    elif sizes[0] != sizes[1]:
        yield other_batch_size(pair, 1, *sizes)
    elif a.drop_last != b.drop_last:
        side, short = ("A", a) if a.drop_last else ("B", b)
        left_out, step = rows[0] % ((short.batch_size or 1) * pair.a.ranks), rows[0] // sizes[0] + 1
        if left_out and step <= pair.common:
            yield dropped_rows(pair, step, side, left_out, rows[0], short_batch=True)
    orders = [trace.steps[0].order for trace in (pair.a, pair.b)]
    first, second = (order if order and order.how == SHUFFLES else None for order in orders)
    if (first and first.shared) != (second and second.shared):  # only one shuffles, or only one has its own generator
        side = "B" if second else "A"
        yield other_order(
            1, side, pair.data_places(1, side), [order.how if order else None for order in (first, second)]
        )


def other_batch_size(pair: Pair, step: int, a: int, b: int) -> Fact:
    message = f"B takes {b:,} rows per update where A takes {a:,}, from update {step:,}."
    return Fact("batch_size", step, message, pair.data_places(step), (a, b))


def dropped_rows(pair: Pair, step: int, side: str, count: int, per_pass: int, short_batch: bool) -> Fact:
    which = "the last, short batch" if short_batch else "the same ones each time"
    message = f"{side} leaves {count:,} of the {per_pass:,} rows out of each pass: {which}."
    values = by_side(side, per_pass - count, per_pass)
    return Fact("dropped_samples", step, message, pair.data_places(step, first=side), values)


def other_order(step: int, side: str, places: Places, habits: Sequence[str | None]) -> Fact:
    """A habit is "fixed", "shuffled", the draw that orders the rows, or None if it is not known."""
    a, b = (_HABITS.get(habit, f"it draws them with {habit}") for habit in habits)
    both_shuffle = all(habit not in ("fixed", None) for habit in habits)
    why = "both shuffle, but not alike" if both_shuffle else (a if side == "A" else b) * (a != b)
    message = f"{side} feeds the rows in another order, from update {step:,}{': ' * bool(why)}{why}."
    return Fact("batch_order", step, message, places, (a, b))


def hide_their_rows(pair: Pair) -> bool:
    """Whether both runs met more rows than their datasets have: augmented ones, or noise for a generator.

    So do rows that are padded to the width of their batch.
    """
    if pair.is_padded:
        return bool(rows_per_pass(pair.a) and rows_per_pass(pair.b))
    return all(
        0 < rows_per_pass(trace) < len(rows.distinct) for (_, trace), rows in zip(pair.sides, pair.streams, strict=True)
    )


def same_passes(pair: Pair) -> bool:
    a, b = pair.streams
    return math.ceil(a.total / rows_per_pass(pair.a)) == math.ceil(b.total / rows_per_pass(pair.b))


def rows_per_pass(trace: Trace) -> int:
    """It is 0 unless the loader's items are the rows: not so for a batch of graphs."""
    loader, first = trace.loader(1), trace.steps[0]
    if loader and loader.batch_size and first.rows == loader.batch_size * first.passes * trace.ranks:
        return loader.rows or 0
    return 0
