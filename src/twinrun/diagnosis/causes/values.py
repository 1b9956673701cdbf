"""What the rows hold: their input values, and their labels."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from twinrun.diagnosis.causes.loaders import rows_per_pass
from twinrun.diagnosis.facts import Fact, OtherInputs, OtherLabels, OtherTargets, Places
from twinrun.diagnosis.pair import Pair, both
from twinrun.recording.trace import Trace

Array = NDArray[Any]
_MOST_LONE_CALLS, _ROWS_MATCHED = 6, 64
_MOVES = {"getitem", "stack", "tensor", "as_tensor", "split", "to", "clone", "view", "reshape", "arange", "empty"}


def labels(pair: Pair) -> Iterator[Fact]:
    a, b = pair.streams
    if not len(a) or not len(b) or not _comparable_targets(pair):
        return
    base = int(max(a.targets.max(), b.targets.max())) + 1
    couples = a.inputs * base + a.targets, b.inputs * base + b.targets
    steps = []
    for side, (ours, theirs) in enumerate(((a, b), (b, a))):
        known = np.isin(ours.inputs, theirs.distinct)
        wrong = known & ~np.isin(couples[side], couples[1 - side])
        # Rows with equal inputs may rightly have several labels, of which a run has seen only some.
        if wrong.sum() > 0.02 * known.sum() or (wrong.any() and np.array_equal(a.inputs, b.inputs)):
            steps.append(ours.step_at(int(wrong.argmax())))
    if not steps:
        return
    step = min(steps)
    if _targets_rescaled(pair):
        found = summary(a.sample["y"]), summary(b.sample["y"])
        yield OtherTargets(step=step, places=makers(pair, step, pair.data_places(step))[0], values=found)
        return
    counts = [len(np.unique(side)) for side in couples]
    unsteady = ("B" if counts[1] > counts[0] else "A") if counts[0] != counts[1] else None
    yield OtherLabels(
        step=step,
        places=pair.data_places(step),
        values=(f"{counts[0]:,} input-label pairs", f"{counts[1]:,} input-label pairs"),
        unsteady=unsteady if len(a.distinct) == len(b.distinct) else None,
    )


def other_inputs(pair: Pair, step: int) -> Fact:
    start = int(np.searchsorted(pair.streams[0].steps, step))
    ours, theirs = (rows.sample["x"][start:] for rows in pair.streams)
    count = min(len(ours), len(theirs))
    found: tuple[object, object] = (None, None)
    if ours.shape[1] != theirs.shape[1]:
        found = f"{ours.shape[1]:,} numbers per row", f"{theirs.shape[1]:,}"
    elif count:
        found = summary(ours[:count]), summary(theirs[:count])
        if found[0] == found[1]:
            place = np.unravel_index(np.argmax(ours[:count] != theirs[:count]), (count, ours.shape[1]))
            found = f"{ours[place]:.6g} in column {place[1]} of the first such row", f"{theirs[place]:.6g}"
    programs = [trace.program(min(step, len(trace.steps))) for trace in (pair.a, pair.b)]
    places, calls = makers(pair, step, both(*(program.input_location if program else "" for program in programs)))
    return OtherInputs(step=step, places=places, values=found, calls=calls)


def makers(pair: Pair, step: int, fallback: Places) -> tuple[Places, tuple[str, str] | None]:
    """Return the lines that make the data: first an operation on it that only one run makes, then the datasets."""
    calls = {
        name: dict(
            call for k in trace.snapshot_steps() if k <= step + 2 for call in trace.snapshots[k].load()[0].preparation
        )
        for name, trace in pair.sides
    }
    lone = [
        (name, call, location)
        for name, other in ("BA", "AB")
        for call, location in calls[name].items()
        if call not in calls[other] and calls[other] and call.partition("(")[0] not in _MOVES
    ]
    loaders = [trace.loader(min(step, len(trace.steps))) for trace in (pair.a, pair.b)]
    datasets = both(*(loader.dataset_location if loader else "" for loader in loaders))
    few = lone if len(lone) <= _MOST_LONE_CALLS else []  # else the scripts are too unlike for any one to stand out
    return [(name, location) for name, _, location in few[:2]] + datasets + fallback, few[0][:2] if few else None


def in_step(pair: Pair, position: int) -> bool:
    """Whether both runs are at the same examples from this position on, though their values differ."""
    a, b = pair.streams
    one_pass = min(len(a.distinct), len(b.distinct), rows_per_pass(pair.a) or len(a))
    window = slice(position, min(len(a), len(b), max(one_pass, position + max(a.batch_size, 16))))
    ours, theirs = a.inputs[window], b.inputs[window]
    unaltered = np.isin(ours, b.distinct) & np.isin(theirs, a.distinct)
    if (ours[unaltered] != theirs[unaltered]).sum() > 0.1 * len(ours):
        return False
    telling = np.count_nonzero(np.diff(a.targets[window])) > 3  # sorted labels would agree for any rows
    same_labels = np.array_equal(a.targets[window], b.targets[window]) or _correlated(pair, "y", window)
    return bool(telling and same_labels) or _correlated(pair, "x", window) or _nearest_in_place(pair, window)


def same_rows_rescaled(ours: Array, theirs: Array) -> bool:
    """Whether two passes hold the same rows, in any order, but for a rising function of each column."""

    def ranks(x: Array) -> list[bytes]:
        table = np.column_stack([np.unique(column, return_inverse=True)[1] for column in x.T[:64]])
        return sorted(row.tobytes() for row in table)

    if ours.shape != theirs.shape:
        return False
    by_value = np.allclose(np.sort(_standardised(ours), 0), np.sort(_standardised(theirs), 0), atol=1e-3)
    return by_value or (ours.shape[1] > 1 and ranks(ours) == ranks(theirs))


def on_one_scale(ours: Array, theirs: Array) -> bool:
    spreads = sorted((float(ours.std()), float(theirs.std())))
    return spreads[1] <= 1.5 * spreads[0] and bool(abs(ours.mean() - theirs.mean()) <= spreads[0])


def _correlated(pair: Pair, name: str, window: slice) -> bool:
    ours, theirs = (rows.sample.get(name, np.zeros((0, 0)))[window] for rows in pair.streams)
    count = min(len(ours), len(theirs))
    if count < 4 or ours.shape[1] != theirs.shape[1]:
        return False
    ours, theirs = _standardised(ours[:count]), _standardised(theirs[:count])
    varying = ours.any(axis=0) & theirs.any(axis=0)
    return bool(varying.any() and np.median(np.abs((ours * theirs).mean(axis=0))[varying]) > 0.9)


def _nearest_in_place(pair: Pair, window: slice) -> bool:
    """Whether most rows resemble the other run's row at the same place more than they do any other."""
    ours, theirs = (rows.sample["x"][window][:_ROWS_MATCHED] for rows in pair.streams)
    if ours.shape != theirs.shape or len(ours) < 16:
        return False
    likeness = _standardised(ours) @ _standardised(theirs).T
    return bool(np.mean(likeness.argmax(axis=1) == np.arange(len(ours))) > 0.5)


def _comparable_targets(pair: Pair) -> bool:
    """Not so for class numbers against one-hot rows: then the loss must show whether they agree."""
    shapes = [program.target_shape if program else None for program in (pair.a.program(1), pair.b.program(1))]
    same_size = shapes[0] is not None and shapes[1] is not None and math.prod(shapes[0]) == math.prod(shapes[1])
    return same_size and not (_is_beside_target(pair.a, pair.b) or _is_beside_target(pair.b, pair.a))


def _is_beside_target(trace: Trace, other: Trace) -> bool:
    """A loss may take several values per row, as a reward and a mask. The other's target may be another of them."""
    ours, theirs = (
        [(value.primary, kept[1][f"value{n}"]) for n, value in enumerate(kept[0].values) if value.role == "target"]
        if (kept := side.snapshot(1))
        else []
        for side in (trace, other)
    )
    matches = [is_main for is_main, y in ours for is_target, z in theirs if is_target and np.array_equal(y, z)]
    return bool(matches) and not any(matches)


def _targets_rescaled(pair: Pair) -> bool:
    """Whether the targets are other numbers that rise and fall together, and not the same ones rearranged."""
    a, b = pair.streams
    y_a, y_b = a.sample.get("y"), b.sample.get("y")
    rearranged = np.isin(a.targets, b.targets).mean() > 0.5 and np.isin(b.targets, a.targets).mean() > 0.5
    if y_a is None or y_b is None or rearranged or np.isin(y_b, y_a).mean() > 0.9 < np.isin(y_a, y_b).mean():
        return False
    _, ours, theirs = np.intersect1d(a.inputs[: len(y_a)], b.inputs[: len(y_b)], return_indices=True)
    if len(ours) < 4 or not (np.ptp(y_a) or np.ptp(y_b)):  # as a critic's targets are all one number
        return True
    return bool(np.median((_standardised(y_a[ours]) * _standardised(y_b[theirs])).mean(axis=0)) > 0.5)


def _standardised(x: Array) -> NDArray[np.float64]:
    x = np.nan_to_num(x.astype(np.float64))
    return np.asarray((x - x.mean(axis=0)) / np.maximum(x.std(axis=0), 1e-30))


def summary(x: Array) -> str:
    mean, spread = float(np.nanmean(x, dtype=np.float64)), float(np.nanstd(x, dtype=np.float64))
    return f"mean {mean if abs(mean) > 1e-6 * spread else 0:.5g} with spread {spread:.5g}"
