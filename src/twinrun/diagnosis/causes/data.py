"""Which rows train, with which values and labels, in which order and batches."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from twinrun.diagnosis.causes.randomness import redrawn_inputs, reshuffled
from twinrun.diagnosis.findings import Candidate
from twinrun.diagnosis.pair import Pair, both
from twinrun.diagnosis.rows import Numbers, Stream, number_together
from twinrun.trace.trace import Trace


def batch_size(pair: Pair) -> Iterator[Candidate]:
    a, b = pair.streams
    if not len(a) or not len(b):
        return
    whole = all(stream.batch_size >= len(stream.distinct) and stream.repeats for stream in (a, b))
    count, rows = min(len(a.sizes), len(b.sizes)), min(len(a), len(b))
    unequal = np.flatnonzero(a.sizes[:count] != b.sizes[:count])
    recut = len(unequal) > 0 and np.array_equal(a.inputs[:rows], b.inputs[:rows])
    if len(unequal) and ((a.batch_size != b.batch_size and not whole) or recut):
        step, sizes = a.step_at(a.sizes[: unequal[0]].sum()), (int(a.sizes[unequal[0]]), int(b.sizes[unequal[0]]))
        message = f"B takes {sizes[1]:,} rows per update where A takes {sizes[0]:,}, from update {step:,}."
        yield Candidate("batch_size", step, message, data_sites(pair, step), sizes)


def rows(pair: Pair) -> Iterator[Candidate]:
    """The rows part at some step: are they the same ones altered, other ones, fewer, or in another order?"""
    a, b = pair.streams
    position = _first_mismatch(a, b)
    if position is None:
        return
    step = min(a.step_at(position), b.step_at(position))
    only_a, only_b = len(np.setdiff1d(a.distinct, b.distinct)), len(np.setdiff1d(b.distinct, a.distinct))
    shared = len(a.distinct) - only_a
    if (only_a or only_b) and (redrawn := redrawn_inputs(pair, step)) and not (a.repeats and b.repeats and shared):
        yield redrawn
    elif (only_a or only_b) and _in_step(pair, position):
        yield _other_values(pair, step)
    elif shared < 0.05 * min(len(a.distinct), len(b.distinct)):
        yield from _nothing_in_common(pair, step)
    elif dropped := _dropped(pair, only_a, only_b):
        yield dropped
        yield from _order_of_the_rest(pair)
    elif (only_a or only_b) and all(_shows_all_its_rows(pair, trace, s) for trace, s in ((pair.a, a), (pair.b, b))):
        message = (
            f"The runs train on different rows: {shared:,} are in both, {only_a:,} only in A and {only_b:,} only in B."
        )
        yield Candidate("data_split", step, message, data_sites(pair, step), (len(a.distinct), len(b.distinct)))
        if _shuffles(a) != _shuffles(b):
            yield _other_order(pair, step)
    elif a.batch_size == b.batch_size or a.has_short_batches and b.has_short_batches:
        yield _other_order(pair, step)
    else:  # each leaves out its own remainder
        yield from _order_of_the_rest(pair)


def labels(pair: Pair) -> Iterator[Candidate]:
    a, b = pair.streams
    if not len(a) or not len(b) or not _comparable_targets(pair):
        return
    base = int(max(a.targets.max(), b.targets.max())) + 1
    steps = []
    for ours, theirs in ((a, b), (b, a)):
        known = np.isin(ours.inputs, theirs.distinct)
        wrong = known & ~np.isin(ours.inputs * base + ours.targets, theirs.inputs * base + theirs.targets)
        # Rows with equal inputs may rightly have several labels, of which a run has seen only some.
        if wrong.sum() > 0.02 * known.sum() or (wrong.any() and np.array_equal(a.inputs, b.inputs)):
            steps.append(ours.step_at(int(wrong.argmax())))
    if not steps:
        return
    step, y_a, y_b = min(steps), pair.a.sample.get("y"), pair.b.sample.get("y")
    relabelled = np.isin(a.targets, b.targets).mean() > 0.5 and np.isin(b.targets, a.targets).mean() > 0.5
    if y_a is not None and y_b is not None and not relabelled and _rescaled(a, b, y_a, y_b):
        values = _summary(y_a), _summary(y_b)
        message = f"The same rows have other target values: {values[1]} in B, {values[0]} in A."
        yield Candidate("input_values", step, message, data_sites(pair, step), values)
    else:
        counts = tuple(len(np.unique(s.inputs * base + s.targets)) for s in (a, b))
        message = f"The same inputs come with other labels, from update {step:,}."
        if counts[0] != counts[1]:
            message += f" {'AB'[counts[1] > counts[0]]} gives one row different labels at different times."
        values = (f"{counts[0]:,} input-label pairs", f"{counts[1]:,} input-label pairs")
        yield Candidate("label_alignment", step, message, data_sites(pair, step), values)


def data_sites(pair: Pair, step: int) -> list[tuple[str, str]]:
    def site(trace: Trace) -> str:
        at = min(step, len(trace.steps))
        loader, program = trace.loader(at), trace.program(at)
        return loader.site if loader else (program.loops[:1] or [program.input_site])[0] if program else ""

    return both(site(pair.a), site(pair.b))


def _first_mismatch(a: Stream, b: Stream) -> int | None:
    """The order within a batch changes only the rounding, so it does not count."""
    count = min(len(a), len(b))
    ours, theirs = a.inputs[:count], b.inputs[:count]
    if np.array_equal(ours, theirs):
        return None
    ours, theirs = (rows[np.lexsort((rows, a.steps[:count]))] for rows in (ours, theirs))
    unequal = np.flatnonzero(ours != theirs)
    return int(np.searchsorted(a.steps, a.steps[unequal[0]])) if len(unequal) else None


def _in_step(pair: Pair, position: int) -> bool:
    """Whether both runs are at the same example, though its values differ."""
    a, b = pair.streams
    end = min(len(a), len(b), max(min(len(a.distinct), len(b.distinct)), position + max(a.batch_size, 16)))
    ours, theirs = a.inputs[position:end], b.inputs[position:end]
    in_both = np.isin(ours, b.distinct) & np.isin(theirs, a.distinct)
    if (ours[in_both] != theirs[in_both]).sum() > 0.1 * len(ours):
        return False
    changes = np.count_nonzero(np.diff(a.targets[position:end]))
    same_labels = np.array_equal(a.targets[position:end], b.targets[position:end])
    if same_labels and changes > 3:  # sorted labels would agree for any rows
        return True
    return _correlated(pair, "x", position, end) or (changes > 3 and _correlated(pair, "y", position, end))


def _correlated(pair: Pair, name: str, start: int, end: int) -> bool:
    ours, theirs = (trace.sample.get(name, np.zeros((0, 0)))[start:end] for trace in (pair.a, pair.b))
    count = min(len(ours), len(theirs))
    if count < 4 or ours.shape[1] != theirs.shape[1]:
        return False
    ours, theirs = _standardised(ours[:count]), _standardised(theirs[:count])
    varying = ours.any(axis=0) & theirs.any(axis=0)
    return bool(varying.any() and np.median(np.abs((ours * theirs).mean(axis=0))[varying]) > 0.9)


def _nothing_in_common(pair: Pair, step: int) -> Iterator[Candidate]:
    """No row of one run is in the other, and they are not in step. Their first passes may tell why."""
    a, b = pair.streams
    ours, theirs = (trace.sample["x"][: stream.rows_per_pass] for trace, stream in ((pair.a, a), (pair.b, b)))
    if ours.shape[1] != theirs.shape[1] or not (a.repeats and b.repeats):
        yield _other_values(pair, step)
        if _comparable_targets(pair) and len(a) == len(b) and np.array_equal(np.sort(a.targets), np.sort(b.targets)):
            yield _other_order(pair, step)
        return
    if ours.shape == theirs.shape and _same_rows_rescaled(ours, theirs):
        yield _other_values(pair, step)
        yield _other_order(pair, step)
        return
    # Other rows, and a scaler fitted on them: the values then differ too, but only a little.
    message = "The runs train on different rows: none of one run's is in the other's."
    yield Candidate("data_split", step, message, data_sites(pair, step), (len(a.distinct), len(b.distinct)))
    if not 0.67 < (ours.std() + 1e-30) / (theirs.std() + 1e-30) < 1.5 or abs(ours.mean() - theirs.mean()) > ours.std():
        yield _other_values(pair, step)


def _same_rows_rescaled(ours: NDArray[Any], theirs: NDArray[Any]) -> bool:
    """Any rising function of each column keeps the pattern of its ties and the ranks of the rows."""

    def patterns(x: NDArray[Any]) -> list[bytes]:
        ranks = np.column_stack([np.unique(column, return_inverse=True)[1] for column in x.T[:64]])
        return sorted(row.tobytes() for row in ranks)

    by_rank = ours.shape[1] > 1 and patterns(ours) == patterns(theirs)
    return by_rank or np.allclose(np.sort(_standardised(ours), 0), np.sort(_standardised(theirs), 0), atol=1e-3)


def _other_values(pair: Pair, step: int) -> Candidate:
    start = int(np.searchsorted(pair.streams[0].steps, step))
    ours, theirs = (trace.sample["x"][start:] for trace in (pair.a, pair.b))
    count = min(len(ours), len(theirs))
    values: tuple[object, object] = (None, None)
    detail = ""
    if count and ours.shape[1] != theirs.shape[1]:
        values = ours.shape[1], theirs.shape[1]
        detail = f": B has {values[1]:,} numbers per row, and A {values[0]:,}"
    elif count:
        values = _summary(ours[:count]), _summary(theirs[:count])
        detail = f": {values[1]} in B, {values[0]} in A" if values[0] != values[1] else ""
    programs = [trace.program(min(step, len(trace.steps))) for trace in (pair.a, pair.b)]
    sites = both(*(program.input_site if program else "" for program in programs))
    return Candidate(
        "input_values", step, f"The inputs have other values, from update {step:,}{detail}.", sites, values
    )


def _dropped(pair: Pair, only_a: int, only_b: int) -> Candidate | None:
    a, b = pair.streams
    for name, trace, small, other, large, extra, missing in (
        ("A", pair.a, a, pair.b, b, only_a, only_b),
        ("B", pair.b, b, pair.a, a, only_b, only_a),
    ):
        loaders = trace.loader(1), other.loader(1)
        if extra or (loaders[0] and loaders[1] and loaders[0].rows != loaders[1].rows):
            continue
        per_pass = (loaders[1] and loaders[1].rows) or large.rows_per_pass
        restarts_early = len(np.unique(small.inputs[:per_pass])) < len(np.unique(large.inputs[:per_pass]))
        remainder = per_pass % small.batch_size
        full_batches_only = not small.has_short_batches and (
            large.has_short_batches or small.batch_size == large.batch_size
        )
        if full_batches_only and remainder and restarts_early and missing <= remainder and large.has_short_batches:
            count, why = remainder, "the last, short batch"
        elif missing and not _evaluates_on(trace, other, large, small) and _embeds(small.inputs, large.inputs):
            if small.batch_size != large.batch_size and not large.has_short_batches and missing < small.batch_size:
                return None  # both drop their remainder, which follows from the batch size
            count, why = missing, "the same ones each time"
        else:
            continue
        step = min(
            small.step_at(per_pass - count),
            large.step_at(per_pass - count),
            large.step_at(_first_mismatch(a, b) or 0) if why.startswith("the same") else math.inf,
        )
        message = f"{name} leaves {count:,} of the {per_pass:,} rows out of each pass: {why}."
        sites = sorted(data_sites(pair, int(step)), key=lambda site: site[0] != name)
        values = (per_pass - count, per_pass) if name == "A" else (per_pass, per_pass - count)
        return Candidate("dropped_samples", int(step), message, sites, values)
    return None


def _evaluates_on(trace: Trace, other: Trace, large: Stream, small: Stream) -> bool:
    """Whether the rows that `trace` does not train on are the ones that it holds out."""
    looked = {(reading.offset, reading.rows): trace.rows(reading) for reading in trace.readings}
    steps = np.unique(large.steps[: large.rows_per_pass])
    trained = np.concatenate([other.rows(other.steps[step - 1]) for step in steps])[: len(large)]
    if not looked:
        return False
    held_out, numbers = number_together(np.concatenate(list(looked.values()))[:, :2], trained[:, :2])
    used = np.isin(large.inputs[: len(numbers)], small.distinct)
    evaluated = np.isin(numbers, held_out)
    return bool((~used).any() and evaluated[~used].mean() > 0.5 > evaluated[used].mean())


def _embeds(small: Numbers, large: Numbers) -> bool:
    """Whether the first rows of one stream come in the other in the same order."""
    count = min(len(np.unique(small)), len(np.unique(large)), 5000) * 3 // 4
    rest = iter(large[: len(np.unique(large)) * 5 // 4 + 1].tolist())
    return all(row in rest for row in small[:count].tolist())


def _order_of_the_rest(pair: Pair) -> Iterator[Candidate]:
    a, b = pair.streams
    if not (_embeds(a.inputs, b.inputs) or _embeds(b.inputs, a.inputs)):
        yield _other_order(pair, 1)
    elif _shuffles(a) != _shuffles(b):
        yield _other_order(pair, a.step_at(a.rows_per_pass))


def _other_order(pair: Pair, step: int) -> Candidate:
    if shifted := reshuffled(pair, step):
        return shifted
    habits, sites = [], dict(data_sites(pair, step))
    for (name, trace), stream in zip(pair.sides, pair.streams, strict=True):
        order = trace.steps[min(step, len(trace.steps)) - 1].order
        if order:
            sites[name] = order.site
            habits.append(
                f"its {order.how}" if order.how.startswith("DataLoader") else f"it draws them with {order.how}"
            )
        else:
            habits.append("it shuffles for each pass" if _shuffles(stream) else "it keeps one order")
    blamed = int(_shuffles(pair.streams[1]) or not _shuffles(pair.streams[0]))
    message = f"{'AB'[blamed]} feeds the rows in another order, from update {step:,}"
    if habits[0] != habits[1]:
        message += f": {habits[blamed]}."
    else:
        message += ": both shuffle, but not alike." if _shuffles(pair.streams[0]) else "."
    ordered = sorted(sites.items(), key=lambda site: site[0] != "AB"[blamed])
    return Candidate("batch_order", step, message, ordered, (habits[0], habits[1]))


def _shuffles(stream: Stream) -> bool:
    """Whether a row is followed by other rows from one pass to the next."""
    neighbours = np.unique(stream.inputs[:-1] * (stream.inputs.max() + 1) + stream.inputs[1:])
    return stream.repeats and len(neighbours) > 1.3 * len(stream.distinct)


def _shows_all_its_rows(pair: Pair, trace: Trace, stream: Stream) -> bool:
    """Not so if it stopped within its first pass, or samples with replacement."""
    loader, counts = trace.loader(1), np.bincount(stream.visits)
    if loader and loader.rows and len(stream) < loader.rows - stream.batch_size:
        return False
    even = (
        counts[counts.argmax() - 1 : counts.argmax() + 1].sum() > 0.75 * counts.sum()
        and counts.max() > 0.6 * counts.sum()
    )
    return bool((even or counts[1] < 0.002 * counts.sum()) and (stream.repeats or trace.complete))


def _comparable_targets(pair: Pair) -> bool:
    shapes = [program and program.target_shape for program in (pair.a.program(1), pair.b.program(1))]
    return shapes[0] is not None and shapes[1] is not None and math.prod(shapes[0]) == math.prod(shapes[1])


def _rescaled(a: Stream, b: Stream, y_a: NDArray[Any], y_b: NDArray[Any]) -> bool:
    """Whether, row for row, one run's targets rise with the other's."""
    _, ours, theirs = np.intersect1d(a.inputs[: len(y_a)], b.inputs[: len(y_b)], return_indices=True)
    return len(ours) < 4 or bool(np.median((_standardised(y_a[ours]) * _standardised(y_b[theirs])).mean(axis=0)) > 0.7)


def _standardised(x: NDArray[Any]) -> NDArray[np.float64]:
    x = np.nan_to_num(x.astype(np.float64))
    return np.asarray((x - x.mean(axis=0)) / np.maximum(x.std(axis=0), 1e-30))


def _summary(x: NDArray[Any]) -> str:
    mean, spread = float(np.nanmean(x, dtype=np.float64)), float(np.nanstd(x, dtype=np.float64))
    return f"mean {mean if abs(mean) > 1e-6 * spread else 0:.5g} and spread {spread:.5g}"
