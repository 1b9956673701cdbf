"""Which rows train, with which labels, in which order, and how many at a time."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from twinrun.diagnosis.checks import loaders
from twinrun.diagnosis.checks.randomness import redrawn_inputs, resampled, reshuffled
from twinrun.diagnosis.facts import Fact, other
from twinrun.diagnosis.findings import Kind
from twinrun.diagnosis.pair import Pair
from twinrun.diagnosis.rows import Numbers, Stream, number_together
from twinrun.recording.trace import Trace


@dataclass(frozen=True)
class _Run:
    name: str
    trace: Trace
    rows: Stream

    @property
    def declared_rows(self) -> int | None:
        loader = self.trace.loader(1)
        return loader.rows if loader else None


@dataclass(frozen=True)
class _Altered:
    """The rows hold other values from this step on. Why is for the tape to say."""

    step: int


def batch_size(pair: Pair) -> Iterator[Fact]:
    a, b = pair.streams
    updates, rows = min(len(a.sizes), len(b.sizes)), min(len(a), len(b))
    unequal = np.flatnonzero(a.sizes[:updates] != b.sizes[:updates])
    if not len(unequal) or (loaders.hide_their_rows(pair) and any(loaders.differences(pair))):
        return
    full_batch = all(stream.batch_size >= len(stream.distinct) and stream.repeats for stream in (a, b))
    only_cut_differently = np.array_equal(a.inputs[:rows], b.inputs[:rows])
    if (a.batch_size != b.batch_size and not full_batch) or only_cut_differently:
        first = unequal[0]
        fact = loaders.other_batch_size(
            pair, a.step_at(a.sizes[:first].sum()), int(a.sizes[first]), int(b.sizes[first])
        )
        yield fact if only_cut_differently else pair.unless_from_weights(fact)


def have_same_rows(pair: Pair) -> bool:
    examples = [np.unique(np.column_stack([stream.inputs, stream.targets]), axis=0) for stream in pair.streams]
    return len(examples[0]) > 0 and np.array_equal(examples[0], examples[1])


def labels(pair: Pair) -> Iterator[Fact]:
    """The same labels go with other rows."""
    step = first_step_with_other_labels(pair)
    if step is None or not have_same_labels(pair):
        return
    a, b = pair.streams
    counts = [len(np.unique(side)) for side in _couples(a, b)]
    message = f"The same inputs come with other labels, from update {step:,}."
    if counts[0] != counts[1] and len(a.distinct) == len(b.distinct):
        message += f" {'AB'[counts[1] > counts[0]]} gives one row different labels at different times."
    values = f"{counts[0]:,} input-label pairs", f"{counts[1]:,} input-label pairs"
    # If the inputs differ, those that are still alike may be so by chance.
    follows: frozenset[Kind] = frozenset({"input_values"})
    yield Fact("label_alignment", step, message, pair.data_places(step), values, follows=follows)


def first_step_with_other_labels(pair: Pair) -> int | None:
    a, b = pair.streams
    shapes = [program.target_shape if program else None for program in (pair.a.program(1), pair.b.program(1))]
    if not len(a) or not len(b) or shapes[0] is None or shapes[1] is None:
        return None
    # Class numbers against one-hot rows cannot be compared here. The loss shows whether they agree.
    if math.prod(shapes[0]) != math.prod(shapes[1]):
        return None
    couples = _couples(a, b)
    steps = []
    for side, (own, others) in enumerate(((a, b), (b, a))):
        known = np.isin(own.inputs, others.distinct)
        wrong = known & ~np.isin(couples[side], couples[1 - side])
        # Rows with equal inputs may rightly have several labels, of which a run has seen only some.
        if wrong.sum() > 0.02 * known.sum() or (wrong.any() and np.array_equal(a.inputs, b.inputs)):
            steps.append(own.step_at(int(wrong.argmax())))
    return min(steps, default=None)


def have_same_labels(pair: Pair) -> bool:
    """Whichever rows they go with."""
    a, b = pair.streams
    first, second = (stream.sample.get("y", np.zeros(1)) for stream in pair.streams)
    return _are_rearranged(a.targets, b.targets, 0.8) or _are_rearranged(first, second, 0.9)


def _couples(a: Stream, b: Stream) -> tuple[Numbers, Numbers]:
    """Give each row with its label one number."""
    base = int(max(a.targets.max(), b.targets.max())) + 1
    return a.inputs * base + a.targets, b.inputs * base + b.targets


def rows(pair: Pair) -> Iterator[Fact]:
    """Other rows, fewer, or another order."""
    return (found for found in _how_rows_part(pair) if isinstance(found, Fact))


def first_step_with_altered_rows(pair: Pair) -> int | None:
    return next((found.step for found in _how_rows_part(pair) if isinstance(found, _Altered)), None)


def _how_rows_part(pair: Pair) -> Iterator[Fact | _Altered]:
    """The rows part at some step. Are they the same ones altered, other ones, fewer, or in another order?"""
    a, b = pair.streams
    if (position := _first_mismatch(a, b)) is None:
        for fact in loaders.differences(pair) if loaders.hide_their_rows(pair) else ():
            yield replace(fact, step=max(fact.step, pair.divergence_step or 0))  # the loader may feed a later update
        return
    first, second = _Run("A", pair.a, a), _Run("B", pair.b, b)
    step = min(a.step_at(position), b.step_at(position))
    shared = len(np.intersect1d(a.distinct, b.distinct))
    other_rows = shared < max(len(a.distinct), len(b.distinct))
    fixed_sets = a.repeats and b.repeats and shared > 0
    redrawn = redrawn_inputs(pair, step) if other_rows and not fixed_sets else None
    declared = list(loaders.differences(pair)) if redrawn or loaders.hide_their_rows(pair) else []

    yield from declared
    if any(fact.step <= step for fact in declared):
        return
    if drawn := resampled(pair, step) or redrawn:
        yield pair.unless_from_weights(drawn)
    elif other_rows and pair.is_padded:  # a row has another sketch at each width, so the rows cannot be counted
        is_reordered = _order_of(pair.a, step) != _order_of(pair.b, step) and not _are_altered(pair, position)
        yield pair.unless_from_weights(_other_order(pair, step)) if is_reordered else _Altered(step)
    elif other_rows and _are_altered(pair, position):
        yield _Altered(step)
    elif dropped := _dropped(pair, first, second, position) or _dropped(pair, second, first, position):
        yield dropped
        yield from _order_of_the_rest(pair)
    elif other_rows and _shows_all_its_rows(first) and _shows_all_its_rows(second) and not _own_remainders(a, b):
        yield pair.unless_from_weights(_other_split(pair, step, shared)) if shared else _Altered(step)
        if a.shuffles != b.shuffles:
            yield _other_order(pair, step)
    elif a.batch_size != b.batch_size and not (a.has_short_batches and b.has_short_batches):
        yield from _order_of_the_rest(pair) if shared else ()
    elif skipped := _skipped(pair, first, second, step) or _skipped(pair, second, first, step):
        yield skipped
    elif other_rows:
        yield pair.unless_from_weights(_other_order(pair, step)) if shared else _Altered(step)
    else:
        yield _other_order(pair, step)


def _order_of(trace: Trace, step: int) -> tuple[str, int] | None:
    draw = trace.steps[min(step, len(trace.steps)) - 1].order
    return (draw.how, draw.state) if draw else None


def _are_rearranged(first: Numbers, second: Numbers, share: float) -> bool:
    return bool(min(np.isin(first, second).mean(), np.isin(second, first).mean()) > share)


def _are_altered(pair: Pair, position: int) -> bool:
    """Whether both runs are at the same examples, by their labels, although the inputs differ."""
    a, b = pair.streams
    one_pass = min(len(a.distinct), len(b.distinct), loaders.rows_per_pass(pair.a) or len(a))
    window = slice(position, min(len(a), len(b), max(one_pass, position + max(a.batch_size, 16))))
    are_telling = np.count_nonzero(np.diff(a.targets[window])) > 3  # sorted labels would agree for any rows
    return bool(are_telling) and np.array_equal(a.targets[window], b.targets[window])


def _other_split(pair: Pair, step: int, shared: int) -> Fact:
    a, b = (len(stream.distinct) for stream in pair.streams)
    message = (
        f"The runs train on different rows: {shared:,} are in both, {a - shared:,} only in A and {b - shared:,} in B."
    )
    return Fact("data_split", step, message, pair.data_places(step), (a, b))


def _skipped(pair: Pair, short: _Run, long: _Run, step: int) -> Fact | None:
    """Does the run with fewer batches go on with the other's next batches, as after a guard's `continue`?"""
    coming = long.rows.inputs[(long.rows.steps > step) & (long.rows.steps <= step + 2)]
    taken = short.rows.inputs[short.rows.steps >= step][: len(coming)]
    if len(short.rows.sizes) >= len(long.rows.sizes) or not len(taken) or not np.array_equal(taken, coming):
        return None
    program, count = short.trace.program(step), long.trace.steps[step - 1].rows
    places = [(short.name, loop) for loop in (program.loops[:1] if program else ())] + pair.data_places(step)
    message = f"{short.name} passes over the {count:,} rows that {other(short.name)} trains on at update {step:,}."
    return Fact("dropped_samples", step, message, places)


def _first_mismatch(a: Stream, b: Stream) -> int | None:
    """The order within a batch changes only the rounding, so it does not count."""
    count = min(len(a), len(b))
    first, second = (rows[np.lexsort((rows, a.steps[:count]))] for rows in (a.inputs[:count], b.inputs[:count]))
    unequal = np.flatnonzero(first != second)
    return int(np.searchsorted(a.steps, a.steps[unequal[0]])) if len(unequal) else None


def _dropped(pair: Pair, small: _Run, large: _Run, position: int) -> Fact | None:
    """Does `small` have the rows of `large`, but leave some out of each pass?"""
    few, many = small.rows, large.rows
    other_datasets = len({small.declared_rows, large.declared_rows} - {None}) == 2
    if other_datasets or len(np.setdiff1d(few.distinct, many.distinct)) or _own_remainders(few, many):
        return None
    per_pass, missing = large.declared_rows or many.rows_per_pass, len(many.distinct) - len(few.distinct)
    if len(many.distinct) > per_pass:  # it makes new rows for each pass
        return None
    remainder = per_pass % few.batch_size
    restarts_early = len(np.unique(few.inputs[:per_pass])) < len(np.unique(many.inputs[:per_pass]))
    if many.has_short_batches and not few.has_short_batches and restarts_early and remainder >= max(missing, 1):
        count, short_batch, position = remainder, True, per_pass - remainder
    elif missing and _embeds(few.inputs, many.inputs) and not _holds_out(small, large):
        count, short_batch = missing, False
    else:
        return None
    step = min(few.step_at(position), many.step_at(position))
    return loaders.dropped_rows(pair, step, small.name, count, per_pass, short_batch)


def _own_remainders(a: Stream, b: Stream) -> bool:
    """Whether both drop a last, short batch, and so differ in their rows only through their batch sizes."""
    unshared = len(np.setxor1d(a.distinct, b.distinct))
    no_short_batches = not (a.has_short_batches or b.has_short_batches)
    return a.batch_size != b.batch_size and no_short_batches and unshared < max(a.batch_size, b.batch_size)


def _holds_out(small: _Run, large: _Run) -> bool:
    """Whether the rows that `small` does not train on are the ones that it evaluates on."""
    looked_at = {(reading.offset, reading.rows): small.trace.rows(reading) for reading in small.trace.reads}
    if not looked_at:
        return False
    steps = np.unique(large.rows.steps[: large.rows.rows_per_pass])
    trained = np.concatenate([large.trace.rows(large.trace.steps[step - 1]) for step in steps])
    held_out, numbers = number_together(np.concatenate(list(looked_at.values()))[:, :2], trained[:, :2])
    in_both, evaluated = np.isin(large.rows.inputs[: len(numbers)], small.rows.distinct), np.isin(numbers, held_out)
    return bool((~in_both).any() and evaluated[~in_both].mean() > 0.5 > evaluated[in_both].mean())


def _embeds(small: Numbers, large: Numbers) -> bool:
    """Whether most of one stream's first pass comes in the other's in the same order."""
    count = min(len(np.unique(small)), len(np.unique(large)), 5000) * 3 // 4
    rest = iter(large[: len(np.unique(large)) * 5 // 4 + 1].tolist())
    return all(row in rest for row in small[:count].tolist())


def _shows_all_its_rows(run: _Run) -> bool:
    """Not so if it stopped within its first pass, or samples with replacement."""
    rows = run.rows
    if len(rows) < (run.declared_rows or 0) - rows.batch_size or not (rows.repeats or run.trace.complete):
        return False
    by_visits = np.bincount(rows.visits) / len(rows.distinct)
    usual = by_visits.argmax()
    visits_evenly = by_visits[usual] > 0.6 and by_visits[usual - 1 : usual + 1].sum() > 0.75
    return bool(visits_evenly or by_visits[1] < 0.002)  # with no row seen just once, few can be unseen


def _order_of_the_rest(pair: Pair) -> Iterator[Fact]:
    a, b = pair.streams
    if not (_embeds(a.inputs, b.inputs) or _embeds(b.inputs, a.inputs)):
        # Two shuffles may come from one sampler that draws each batch anew, and so depends on its size.
        yield replace(_other_order(pair, 1), follows=frozenset({"batch_size"} if a.shuffles and b.shuffles else ()))
    elif a.shuffles != b.shuffles:
        yield _other_order(pair, a.step_at(a.rows_per_pass))


def _other_order(pair: Pair, step: int) -> Fact:
    if shifted := reshuffled(pair, step):
        return shifted
    a, b = pair.streams
    blamed = "A" if a.shuffles and not b.shuffles else "B"
    habits: list[str | None] = []
    places = dict(pair.data_places(step, first=blamed))
    first, second = (trace.steps[min(step, len(trace.steps)) - 1].order for trace in (pair.a, pair.b))
    # A draw that both make alike, such as the one that made up the data, is not what sets them apart.
    # The state is 0 where it is not known, as for a sampler of the user's own.
    if (
        first
        and second
        and (first.how, first.shared) == (second.how, second.shared)
        and first.state == second.state != 0
    ):
        first = second = None
    for name, order, stream in zip("AB", (first, second), pair.streams, strict=True):
        if order and (name == blamed or a.shuffles == b.shuffles):
            places[name] = order.location
            habits.append(order.how)
        else:  # within one pass, a shuffle does not show
            habits.append("shuffled" if stream.shuffles else "fixed" if stream.repeats else None)
    return loaders.other_order(step, blamed, list(places.items()), habits)
