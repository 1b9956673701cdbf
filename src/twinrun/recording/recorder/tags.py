"""Values attached to objects for as long as those live. An attribute would end up in checkpoints."""

import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Generic, TypeVar

T = TypeVar("T")
_ALL: "weakref.WeakSet[Tags[Any]]" = weakref.WeakSet()


class Tags(Generic[T]):
    """By identity: a tensor compares by value, and a module or a loader need not be hashable."""

    def __init__(self) -> None:
        self.entries: dict[int, tuple[T, weakref.ref[Any]]] = {}
        _ALL.add(self)

    def get(self, owner: object) -> T | None:
        entry = self.entries.get(id(owner))
        return entry[0] if entry else None

    def set(self, owner: object, value: T) -> None:
        key, entries = id(owner), self.entries
        entries[key] = value, weakref.ref(owner, lambda _: entries.pop(key, None))

    def discard(self, owner: object) -> None:
        self.entries.pop(id(owner), None)

    def items(self) -> list[tuple[Any, T]]:
        alive = [(reference(), value) for value, reference in list(self.entries.values())]
        return [(owner, value) for owner, value in alive if owner is not None]


@contextmanager
def untagged(*owners: object) -> Iterator[None]:
    """Hold no weak reference to some objects for a while."""
    taken = [(tags, o, tags.entries.pop(id(o))[0]) for tags in _ALL for o in owners if id(o) in tags.entries]
    try:
        yield
    finally:
        for tags, owner, value in taken:
            tags.set(owner, value)
