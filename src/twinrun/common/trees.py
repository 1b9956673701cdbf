"""Flatten, search and compare nested dicts by dotted keys, such as `optimizer.lr`."""

from collections.abc import Iterator, Mapping
from typing import Any

Tree = Mapping[str, Any]


def flatten(tree: Tree, prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in tree.items():
        key = f"{prefix}{name}"
        flat |= flatten(value, f"{key}.") if isinstance(value, Mapping) and value else {key: value}
    return flat


def walk(value: object, key: str = "") -> Iterator[tuple[str, Any]]:
    """Yield every scalar under its dotted key, also from within lists."""
    if isinstance(value, Mapping | list | tuple):
        for name, inner in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from walk(inner, f"{key}.{name}" if key else str(name))
    else:
        yield key, value


def locate(tree: dict[str, Any], key: str) -> tuple[dict[str, Any], str]:
    """Return the dict that holds a dotted key, making it if need be, and the key's last name."""
    *groups, name = key.split(".")
    for group in groups:
        if not isinstance(tree.get(group), dict):
            tree[group] = {}
        tree = tree[group]
    return tree, name


def differences(a: Tree, b: Tree, prefix: str = "") -> dict[str, tuple[Any, Any]]:
    """Return the values that differ, with None for a missing one.

    Two nodes with different `_target_`s are one difference, as the arguments of one mean nothing to the other.
    """
    found: dict[str, tuple[Any, Any]] = {}
    for name in {**a, **b}:
        in_a, in_b = a.get(name), b.get(name)
        if isinstance(in_a, Mapping) and isinstance(in_b, Mapping) and in_a.get("_target_") == in_b.get("_target_"):
            found |= differences(in_a, in_b, f"{prefix}{name}.")
        elif in_a != in_b or (name in a) != (name in b):
            found[f"{prefix}{name}"] = in_a, in_b
    return found
