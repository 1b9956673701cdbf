"""The one search that all parts of the walk share."""

from collections.abc import Callable, Iterable


def reachable(starts: Iterable[int], neighbours: Callable[[int], Iterable[int]]) -> set[int]:
    """Return the starts, and all positions that their neighbours lead to."""
    found: set[int] = set()
    waiting = list(starts)
    while waiting:
        position = waiting.pop()
        if position not in found:
            found.add(position)
            waiting += neighbours(position)
    return found
