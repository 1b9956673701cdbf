"""Which rows train, in which order, and how many at a time."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from twinrun.diagnosis.causes import loaders, rollouts, values
from twinrun.diagnosis.causes.randomness import redrawn_inputs, resampled, reshuffled
from twinrun.diagnosis.facts import Agreement, DroppedRows, Fact, OtherBatchSize, OtherOrder, OtherSplit, SkippedBatch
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


def batch_size(pair: Pair) -> Iterator[Fact]:
    a, b = pair.streams
    updates, rows = min(len(a.sizes), len(b.sizes)), min(len(a), len(b))
    unequal = np.flatnonzero(a.sizes[:updates] != b.sizes[:updates])
    if not len(unequal):
        return
    full_batch = all(stream.batch_size >= len(stream.distinct) and stream.repeats for stream in (a, b))
    only_cut_differently = np.array_equal(a.inputs[:rows], b.inputs[:rows])
    if (a.batch_size != b.batch_size and not full_batch) or only_cut_differently:
        first = unequal[0]
        step, sizes = a.step_at(a.sizes[:first].sum()), (int(a.sizes[first]), int(b.sizes[first]))
        yield OtherBatchSize(step=step, places=pair.data_places(step), values=sizes)


def same_rows(pair: Pair) -> Iterator[Agreement]:
    a, b = pair.streams
    examples = [np.unique(np.column_stack([stream.inputs, stream.targets]), axis=0) for stream in (a, b)]
    if len(a) and np.array_equal(examples[0], examples[1]):
        yield Agreement("rows")


def rows(pair: Pair) -> Iterator[Fact]:
    """A generator that is updated before its critic gets the batch's size and draws, so the weights may part first."""
    parting, lead = pair.divergence_step or 0, pair.streams[0].lead
    for fact in _other_rows(pair):
        yield replace(fact, step=parting) if 0 < parting < fact.step < parting + lead else fact


def _other_rows(pair: Pair) -> Iterator[Fact]:
    """The rows part at some step. Are they the same ones altered, other ones, fewer, or in another order?"""
    a, b = pair.streams
    if (position := _first_mismatch(a, b)) is None:
        return
    first, second = _Run("A", pair.a, a), _Run("B", pair.b, b)
    step = min(a.step_at(position), b.step_at(position))
    shared = len(np.intersect1d(a.distinct, b.distinct))
    other_rows = shared < max(len(a.distinct), len(b.distinct))
    fixed_sets = a.repeats and b.repeats and shared > 0
    gathers = rollouts.gathers_its_own_data(pair)
    redrawn = redrawn_inputs(pair, step) if other_rows and not fixed_sets else None
    declared = list(loaders.differences(pair)) if redrawn or loaders.are_augmented(pair) else []

    yield from declared
    if any(fact.step <= step for fact in declared):
        if not values.on_one_scale(a.sample["x"], b.sample["x"]):
            yield values.other_inputs(pair, step)
    elif gathers and (gathered := rollouts.other_rows(pair, position)):
        yield gathered
    elif sampled := resampled(pair, step):
        yield sampled
    elif redrawn:
        yield redrawn
    elif other_rows and (values.in_step(pair, position) or (gathers and _has_own_rows(a, b, step))):
        yield values.other_inputs(pair, step)
    elif shared < 0.05 * min(len(a.distinct), len(b.distinct)):
        yield from _nothing_in_common(pair, step)
    elif dropped := _dropped(pair, first, second, position) or _dropped(pair, second, first, position):
        yield dropped
        yield from _order_of_the_rest(pair)
    elif other_rows and _shows_all_its_rows(first) and _shows_all_its_rows(second) and not _own_remainders(a, b):
        yield _other_split(pair, step, shared)
        if a.shuffles != b.shuffles:
            yield _other_order(pair, step)
    elif a.batch_size != b.batch_size and not (a.has_short_batches and b.has_short_batches):
        yield from _order_of_the_rest(pair)
    else:
        yield _skipped(pair, first, second, step) or _skipped(pair, second, first, step) or _other_order(pair, step)


def _skipped(pair: Pair, short: _Run, long: _Run, step: int) -> Fact | None:
    """Does the run with fewer batches go on with the other's next batches, as after a guard's `continue`?"""
    theirs = long.rows.inputs[(long.rows.steps > step) & (long.rows.steps <= step + 2)]
    ours = short.rows.inputs[short.rows.steps >= step][: len(theirs)]
    if len(short.rows.sizes) >= len(long.rows.sizes) or not len(ours) or not np.array_equal(ours, theirs):
        return None
    program = short.trace.program(step)
    places = [(short.name, loop) for loop in (program.loops[:1] if program else ())] + pair.data_places(step)
    return SkippedBatch(step=step, places=places, side=short.name, rows=long.trace.steps[step - 1].rows)


def _has_own_rows(ours: Stream, theirs: Stream, step: int) -> bool:
    return not np.isin(ours.inputs[ours.steps == step], theirs.distinct).all()


def _first_mismatch(a: Stream, b: Stream) -> int | None:
    """The order within a batch changes only the rounding, so it does not count."""
    count = min(len(a), len(b))
    ours, theirs = (rows[np.lexsort((rows, a.steps[:count]))] for rows in (a.inputs[:count], b.inputs[:count]))
    unequal = np.flatnonzero(ours != theirs)
    return int(np.searchsorted(a.steps, a.steps[unequal[0]])) if len(unequal) else None


def _nothing_in_common(pair: Pair, step: int) -> Iterator[Fact]:
    """No row of one run is in the other, and they are not in step. Their first passes may tell why."""
    a, b = pair.streams
    ours, theirs = a.sample["x"][: a.rows_per_pass], b.sample["x"][: b.rows_per_pass]
    if ours.shape[1] != theirs.shape[1] or not (a.repeats and b.repeats):
        yield values.other_inputs(pair, step)
        same_labels = len(a) == len(b) and np.array_equal(np.sort(a.targets), np.sort(b.targets))
        if same_labels and not np.array_equal(a.targets, b.targets):
            yield _other_order(pair, step)
    elif values.same_rows_rescaled(ours, theirs):
        yield values.other_inputs(pair, step)
        yield _other_order(pair, step)
    else:
        yield _other_split(pair, step, 0)
        # A scaler fitted on other rows changes every value too, but only a little.
        if not values.on_one_scale(ours, theirs):
            yield values.other_inputs(pair, step)


def _other_split(pair: Pair, step: int, shared: int) -> Fact:
    counts = len(pair.streams[0].distinct), len(pair.streams[1].distinct)
    return OtherSplit(step=step, places=pair.data_places(step), values=counts, shared=shared)


def _dropped(pair: Pair, small: _Run, large: _Run, position: int) -> Fact | None:
    """Does `small` have the rows of `large`, but leave some out of each pass?"""
    few, many = small.rows, large.rows
    other_datasets = len({small.declared_rows, large.declared_rows} - {None}) == 2
    if other_datasets or len(np.setdiff1d(few.distinct, many.distinct)) or _own_remainders(few, many):
        return None
    per_pass, missing = large.declared_rows or many.rows_per_pass, len(many.distinct) - len(few.distinct)
    remainder = per_pass % few.batch_size
    restarts_early = len(np.unique(few.inputs[:per_pass])) < len(np.unique(many.inputs[:per_pass]))
    if many.has_short_batches and not few.has_short_batches and restarts_early and remainder >= max(missing, 1):
        count, short_batch, position = remainder, True, per_pass - remainder
    elif missing and _embeds(few.inputs, many.inputs) and not _holds_out(small, large):
        count, short_batch = missing, False
    else:
        return None
    step = min(few.step_at(position), many.step_at(position))
    used = (per_pass - count, per_pass) if small.name == "A" else (per_pass, per_pass - count)
    places = pair.data_places(step, first=small.name)
    return DroppedRows(step=step, places=places, values=used, side=small.name, short_batch=short_batch)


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
        yield _other_order(pair, 1)
    elif a.shuffles != b.shuffles:
        yield _other_order(pair, a.step_at(a.rows_per_pass))


def _other_order(pair: Pair, step: int) -> Fact:
    if shifted := reshuffled(pair, step):
        return shifted
    a, b = pair.streams
    blamed = "A" if a.shuffles and not b.shuffles else "B"
    habits: list[str | None] = []
    places = dict(pair.data_places(step, first=blamed))
    ours, theirs = (trace.steps[min(step, len(trace.steps)) - 1].order for trace in (pair.a, pair.b))
    # A draw that both make alike, such as the one that made up the data, is not what sets them apart.
    # The state is 0 where it is not known, as for a sampler of the user's own.
    if ours and theirs and (ours.how, ours.shared) == (theirs.how, theirs.shared) and ours.state == theirs.state != 0:
        ours = theirs = None
    for name, order, stream in zip("AB", (ours, theirs), pair.streams, strict=True):
        if order and (name == blamed or a.shuffles == b.shuffles):
            places[name] = order.location
            habits.append(order.how)
        else:  # within one pass, a shuffle does not show
            habits.append("shuffled" if stream.shuffles else "fixed" if stream.repeats else None)
    return OtherOrder(step=step, places=list(places.items()), values=(habits[0], habits[1]), side=blamed)
