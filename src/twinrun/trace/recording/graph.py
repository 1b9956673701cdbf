"""Follow which tensors depend on the weights, and through which operations.

Autograd's own graph would not do: it omits the data, and ends at every detach and no_grad.
"""

import weakref
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar

import torch
from torch import Tensor
from torch.nn import Parameter

from twinrun.trace.records import Draw, Mode

if TYPE_CHECKING:
    from twinrun.trace.recording.shortcuts import Shortcut

T = TypeVar("T")
Kind = Literal["weight", "data", "state", "buffer", "opaque", "op"]
_STEPS_REMEMBERED = 16


@dataclass(slots=True, eq=False)
class Forward:
    """One pass of some data through some weights."""

    data: Tensor
    site: str
    started: float
    weights: dict[int, Tensor] = field(default_factory=dict)
    active_modes: list[Mode] = field(default_factory=list)
    trained: bool = False


@dataclass(slots=True, eq=False)
class Node:
    """An operand, which keeps its tensor, or an operation, which keeps its operands.

    Of the operands, "state" depends on earlier weights, and "opaque" came from code that we cannot see into.
    """

    kind: Kind
    tensor: Tensor | None = None
    func: Any = None
    args: Any = ()
    kwargs: Any = None
    parents: tuple["Node", ...] = ()
    constants: tuple[Any, ...] = ()
    forward: Forward | None = None
    serial: int = 0
    step: int = 0
    site: str = ""
    shape: tuple[int, ...] = ()
    dtype: torch.dtype | None = None
    weighted: bool = False  # some weight went into it
    discrete: bool = False
    with_grad: bool = True  # whether autograd was on
    needs_grad: bool = False
    training: bool | None = None  # None outside a model
    mode: Mode | None = None
    draw: Draw | None = None
    fresh: bool = False  # `draw` was made for this step
    shortcut: "Shortcut | None" = None


class Tags(Generic[T]):
    """Values attached to tensors for as long as those live. An attribute would end up in checkpoints."""

    def __init__(self) -> None:
        self.entries: dict[int, tuple[T, weakref.ref[Tensor]]] = {}

    def get(self, tensor: Tensor) -> T | None:
        entry = self.entries.get(id(tensor))
        return entry[0] if entry else None

    def set(self, tensor: Tensor, value: T) -> None:
        key, entries = id(tensor), self.entries
        entries[key] = value, weakref.ref(tensor, lambda _: entries.pop(key, None))


class Graph:
    def __init__(self) -> None:
        self.step = 0
        self.nodes: Tags[Node] = Tags()
        self.draws: Tags[tuple[Draw, int]] = Tags()  # for data: the latest draw that went into it, and its step
        self.arguments: dict[int, Node] = {}  # the data given to the model that is running
        self._serial = 0

    def follows(self, tensor: Tensor) -> bool:
        key = id(tensor)
        return tensor.requires_grad or key in self.nodes.entries or key in self.arguments or type(tensor) is Parameter

    def operand(self, tensor: Tensor) -> Node:
        if node := self.arguments.get(id(tensor)):
            return node
        if tensor.is_leaf and (tensor.requires_grad or type(tensor) is Parameter):
            return Node("weight", tensor, weighted=True)
        if (node := self.nodes.get(tensor)) is None:
            return Node("opaque", tensor, weighted=True) if tensor.requires_grad else self.data(tensor)
        if node.kind != "op" or (node.step < self.step and not tensor.requires_grad):
            kind: Kind = "opaque" if tensor.requires_grad else "state" if node.weighted else "data"
            forward = node.forward if node.step == self.step else None
            return Node(kind, tensor, weighted=node.weighted, forward=forward, discrete=node.discrete)
        return node

    def data(self, tensor: Tensor) -> Node:
        self._serial += 1
        draw, step = self.draws.get(tensor) or (None, -1)
        return Node("data", tensor, serial=self._serial, draw=draw, fresh=step == self.step)

    def link(self, value: Any, parents: list[Node], constants: list[Any]) -> Any:
        """Return an argument with nodes in place of its tensors, and collect both its nodes and its constants."""
        if isinstance(value, Tensor):
            parents.append(node := self.operand(value))
            return node
        if isinstance(value, list | tuple):
            return tuple([self.link(item, parents, constants) for item in value])
        constants.append(value if type(value) in _PLAIN else _describe(value))
        return value

    def add(self, node: Node, result: Tensor | None) -> None:
        self._serial += 1
        node.serial, node.step = self._serial, self.step
        if result is not None:
            node.shape, node.dtype = () if result.is_nested else result.shape, result.dtype
            node.needs_grad = result.requires_grad
            node.discrete |= node.weighted and not result.dtype.is_floating_point
            self.nodes.set(result, node)

    def next_step(self) -> None:
        """Cut off what is old, or a running total of losses would keep every batch alive."""
        self.step += 1
        if self.step % _STEPS_REMEMBERED:
            return
        stack, seen = [node for node, _ in list(self.nodes.entries.values()) if node.parents], set()
        while stack:
            node = stack.pop()
            if node.kind == "op" and node.step < self.step - _STEPS_REMEMBERED:
                node.kind, node.args, node.kwargs, node.parents, node.forward = "opaque", (), None, (), None
            elif node not in seen:
                seen.add(node)
                stack += node.parents


def ancestry(ends: Iterable[Node]) -> list[Node]:
    """Return the nodes that `ends` depend on: each operation in running order, after its own operands."""
    stack, operations = list(ends), set()
    nodes = [node for node in stack if node.kind != "op"]
    while stack:
        node = stack.pop()
        if node.kind == "op" and node not in operations:
            operations.add(node)
            stack += node.parents
    for operation in sorted(operations, key=lambda node: node.serial):
        nodes += [parent for parent in operation.parents if parent.kind != "op"]
        nodes.append(operation)
    return nodes


def tensors_in(value: Any) -> list[Tensor]:
    found = []
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, (list, tuple)) else (value,):
        if isinstance(item, Tensor):
            found.append(item)
        elif isinstance(item, (list, tuple, dict)):
            found += tensors_in(item)
    return found


_PLAIN = {int, float, bool, str, type(None)}


def _describe(value: object) -> str:
    stable = isinstance(value, slice | torch.dtype | int | float) or value is Ellipsis
    return str(value) if stable else type(value).__name__
