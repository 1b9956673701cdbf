"""What must hold between two results, whatever their distance as a whole.

A distance averages over all numbers, and takes any huge negative one for a mask. That suits the values within a run.
But a result is what the user gets, and there one wrong token, one NaN or one bad row among thousands is a difference.
"""

import numpy as np

from twinrun.diagnosis import tolerances
from twinrun.recording.tape import MASKED, Array, Entry


def are_unlike(first: Entry, second: Entry, limit: float) -> bool:
    """`limit` is how far rounding may move the whole."""
    if first.size != second.size or first.values is None or second.values is None:
        return False
    if first.is_whole and second.is_whole:
        return have_unlike_numbers(first.values, second.values, row_width(second), limit)
    if _are_whole_numbers(first.values) and first.dtype == second.dtype:
        return first.checksum != second.checksum
    return (first.nans, first.infinities) != (second.nans, second.infinities)


def have_unlike_numbers(first: Array, second: Array, width: int, limit: float) -> bool:
    if _are_whole_numbers(first) and _are_whole_numbers(second):
        return not np.array_equal(first, second)
    first = first.astype(np.float64, copy=False)
    second = second.astype(np.float64, copy=False)
    finite = np.isfinite(first) & np.isfinite(second)
    if not np.array_equal(first[~finite], second[~finite], equal_nan=True):
        return True
    # Huge numbers would drown the rest, so each is held to the limit by itself.
    huge = finite & ((first <= MASKED) | (second <= MASKED))
    if (np.abs(first[huge] / 2 - second[huge] / 2) > limit * np.abs(first[huge])).any():
        return True
    ordinary = finite & ~huge
    if len(first) <= width or len(first) % width:
        return False
    rows = [np.where(ordinary, values, 0).reshape(-1, width) for values in (first, second)]
    return _worst_row(*rows) > tolerances.ROW * limit


def row_width(entry: Entry) -> int:
    """A vector holds a number for each row."""
    return max(entry.shape[-1], 1) if len(entry.shape) > 1 else 1


def _worst_row(first: Array, second: Array) -> float:
    """A row near zero has little of its own to be measured against, so the usual row's length is the least."""
    with np.errstate(over="ignore", invalid="ignore"):
        lengths = np.maximum(np.linalg.norm(first, axis=1), np.linalg.norm(second, axis=1))
        usual = np.sqrt(np.mean(lengths**2)) or 1
        return float((np.linalg.norm(first - second, axis=1) / np.maximum(lengths, usual)).max())


def _are_whole_numbers(values: Array) -> bool:
    return values.dtype.kind in "biu"
