"""Delta debugging, for a test that can also be undecided."""

from collections.abc import Callable, Iterator, Sequence
from itertools import combinations
from typing import TypeVar

Item = TypeVar("Item")
Test = Callable[[frozenset[Item]], bool | None]
_MOST_TO_PAIR = 8


def minimise(items: Sequence[Item], holds: Test[Item], first_guess: Sequence[Item] = ()) -> list[Item]:
    """Return a subset for which `holds` is true, as it is for all the items, and from which no item can be dropped.

    It drops halves, then quarters, and so on. One item that matters among n takes about 1.5 log2(n) tests. `holds` is
    asked again for sets that it has seen, and should remember them.
    """
    kept = list(first_guess) if first_guess and holds(frozenset(first_guess)) else list(items)

    def drop(chunk: Sequence[Item]) -> bool:
        nonlocal kept
        rest = [item for item in kept if item not in chunk]
        if dropped := bool(holds(frozenset(rest))):
            kept = rest
        return dropped

    def drop_within(chunk: Sequence[Item]) -> None:
        if not drop(chunk) and len(chunk) > 1:
            drop_within(chunk[: len(chunk) // 2])
            drop_within(chunk[len(chunk) // 2 :])

    size = None
    while kept and len(kept) != size:  # an item may have been needed only by one that was dropped after it
        size = len(kept)
        drop_within(kept[:])
        if len(kept) == size:
            undecided = [item for item in kept if holds(frozenset(kept) - {item}) is None]
            for chunk in _sets_that_may_go_together(undecided):
                if drop(chunk):
                    break
    return kept


def _sets_that_may_go_together(undecided: list[Item]) -> Iterator[Sequence[Item]]:
    """Both ends of a renaming are harmless, yet neither runs without the other."""
    if len(undecided) > 1:
        yield undecided
    if len(undecided) > 2:
        yield from combinations(undecided, len(undecided) - 1)
    if 3 < len(undecided) <= _MOST_TO_PAIR:
        yield from combinations(undecided, 2)
