"""Take apart what two functions return, and pair the parts by their names."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from inspect import isroutine
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor

from twinrun.errors import TwinrunError, listing

# A tree's branches are dicts and lists. Its leaves are tensors, and plain values that must be equal.
Tree = Any
_MOST_SINGLE_NUMBERS = 16  # a longer list of numbers is compared as one tensor


@dataclass
class Pairing:
    paths: list[tuple[str, str]] = field(default_factory=list)  # of the tensors that stand for each other, in A and B
    mismatches: list[str] = field(default_factory=list)  # sentences
    plain_values: int = 0  # that were compared


def tree_of(value: Any, path: str, lenient: bool = False, within: tuple[int, ...] = ()) -> Tree:
    """With `lenient`, what cannot be compared becomes None. Else it is an error, as it must not pass for equal."""
    if isinstance(value, Tensor):
        return value
    if value is None or isinstance(value, str | bytes | Enum | type | ModuleType) or isroutine(value):
        return value
    if isinstance(value, int) and abs(value) >= 2**63:
        return value
    if isinstance(value, int | float | complex | np.ndarray | np.generic):
        array = np.array(value, order="C")
        if array.dtype.kind in "biufc":
            return torch.from_numpy(array)
        return tree_of(array.tolist(), path, lenient, within)
    is_long_list = isinstance(value, list) and len(value) > _MOST_SINGLE_NUMBERS
    if is_long_list and {*map(type, value)} in ({int}, {float}) and (array := np.array(value)).dtype != object:
        return torch.from_numpy(array)
    if id(value) in within:  # it refers back to what holds it
        return None

    def branch(item: Any, key: object) -> Tree:
        return tree_of(item, _step(path, key), lenient, (*within, id(value)))

    if isinstance(value, Sequence) and not hasattr(value, "_asdict"):
        return [branch(item, place) for place, item in enumerate(value)]
    if lenient and isinstance(value, torch.nn.Module):
        return None
    if (parts := _named_parts(value)) is not None:
        return {key: branch(item, key) for key, item in parts.items()}
    has_own_equality = any("__eq__" in vars(kind) for kind in type(value).__mro__[:-1])
    if has_own_equality or isinstance(value, torch.dtype | torch.layout):
        return value
    if lenient:
        return None
    raise TwinrunError(
        f"{path} is a {type(value).__name__}, which cannot be compared. Let both sides return its contents instead."
    )


def tensors_of(tree: Tree, path: str) -> dict[str, Tensor]:
    if isinstance(tree, Tensor):
        return {path: tree}
    found: dict[str, Tensor] = {}
    for key, branch in _branches(tree):
        found |= tensors_of(branch, _step(path, key))
    return found


def pair_up(a: Tree, b: Tree, paths: tuple[str, str], found: Pairing) -> None:
    """Containers go by name where both have names, and else by position."""
    first, second = _branches(a), _branches(b)
    if _is_container(a) and _is_container(b):
        if isinstance(a, dict) and isinstance(b, dict):
            _pair_by_name(a, b, paths, found)
        else:
            _pair_by_position(first, second, paths, found)
    elif _is_container(a) or _is_container(b):
        # One result alone is the same as a container with nothing else in it.
        _pair_by_position(first or [(None, a)], second or [(None, b)], paths, found, is_empty=not (first or second))
    elif isinstance(a, Tensor) and isinstance(b, Tensor) and _shape(a) == _shape(b):
        found.paths.append(paths)
    elif isinstance(a, Tensor) or isinstance(b, Tensor) or a != b:
        found.mismatches.append(f"{paths[1]} is {_spell(b)} in B, and {_spell(a)} in A.")
    elif a is not None:
        found.plain_values += 1


def _pair_by_name(a: dict[Any, Tree], b: dict[Any, Tree], paths: tuple[str, str], found: Pairing) -> None:
    for side, own, other in (("A", a, b), ("B", b, a)):
        if lone := [repr(key) for key, branch in own.items() if key not in other and branch is not None]:
            found.mismatches.append(f"{paths[1]} has {listing(lone)} only in {side}.")
    for key in a:
        if key in b:
            pair_up(a[key], b[key], (_step(paths[0], key), _step(paths[1], key)), found)


def _pair_by_position(
    first: list[tuple[Any, Tree]],
    second: list[tuple[Any, Tree]],
    paths: tuple[str, str],
    found: Pairing,
    is_empty: bool = False,
) -> None:
    if len(first) != len(second):  # one may leave out what the other gives as None
        first = [(key, branch) for key, branch in first if branch is not None]
        second = [(key, branch) for key, branch in second if branch is not None]
    if is_empty:
        found.mismatches.append(f"{paths[1]} is an empty container on one side only.")
    elif len(first) != len(second):
        found.mismatches.append(f"{paths[1]} has {len(second)} parts in B, and {len(first)} in A.")
    else:
        for (key_a, a), (key_b, b) in zip(first, second, strict=True):
            pair_up(a, b, (_step(paths[0], key_a), _step(paths[1], key_b)), found)


def _named_parts(value: Any) -> Mapping[Any, Any] | None:
    if hasattr(value, "keys") and hasattr(value, "__getitem__"):
        return {key: value[key] for key in value.keys()}  # noqa: SIM118  (a Series iterates over its values)
    if hasattr(value, "_asdict"):
        return dict(value._asdict())
    if dataclasses.is_dataclass(value):
        return {own.name: getattr(value, own.name) for own in dataclasses.fields(value)}
    slots = [name for kind in type(value).__mro__ for name in getattr(kind, "__slots__", ()) if name[:2] != "__"]
    attributes = {name: getattr(value, name) for name in slots if hasattr(value, name)}
    return attributes | getattr(value, "__dict__", {}) or None


def _is_container(tree: Tree) -> bool:
    return isinstance(tree, dict | list)


def _branches(tree: Tree) -> list[tuple[Any, Tree]]:
    if isinstance(tree, dict):
        return list(tree.items())
    return list(enumerate(tree)) if isinstance(tree, list) else []


def _step(path: str, key: object) -> str:
    return path if key is None else f"{path}[{key!r}]"


def _shape(tensor: Tensor) -> list[Any]:
    if tensor.is_nested:
        return [list(part.shape) for part in tensor.unbind()]
    return list(tensor.shape)


def _spell(leaf: Tree) -> str:
    return f"a tensor of shape {_shape(leaf)}" if isinstance(leaf, Tensor) else repr(leaf)[:80]
