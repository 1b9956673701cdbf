"""Follow which tensors depend on the weights, and through which operations.

Autograd's own graph would not do: it omits the data, and ends at every detach and no_grad.
"""

from collections import deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from time import perf_counter
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor
from torch.nn import Parameter

from twinrun.recording.operations import PICK
from twinrun.recording.recorder import shards
from twinrun.recording.recorder.fingerprints import as_rows, is_dense, sketch
from twinrun.recording.recorder.functions import describe
from twinrun.recording.recorder.journal import Journal
from twinrun.recording.recorder.tags import Tags
from twinrun.recording.recorder.torch_compat import is_slice_of_graph, unwrap
from twinrun.recording.recorder.transfers import Later
from twinrun.recording.records import Draw, Mode, Recomputation

Kind = Literal["weight", "data", "state", "buffer", "opaque", "op"]
_STEPS_REMEMBERED = 16
_MOST_BYTES_HELD = 2**24  # of batches that autograd does not hold as well
_PLAIN = {int, float, bool, str, type(None)}


@dataclass(slots=True, eq=False)
class Forward:
    """One pass of some data through some weights."""

    data: Tensor | None
    location: str
    started: float
    weights: dict[int, Tensor] = field(default_factory=dict)
    trained: bool = False
    sketches: Later[bytes] = bytes
    sampling: Draw | None = None  # the draw that may have chosen its rows

    def release(self) -> None:
        """Keep the batch's sketches in place of the batch."""
        data, self.data = self.data, None
        if data is not None and is_dense(data) and data.numel() and data.ndim:
            self.sketches = sketch(as_rows(data, len(data)), None)


@dataclass
class Outline:
    """What a stretch of operations amounts to."""

    text: int
    structure: int
    dtypes: set[str] = field(default_factory=set)
    modes: list[Mode] = field(default_factory=list)
    recomputations: list[Recomputation] = field(default_factory=list)
    weights: dict[int, Tensor] = field(default_factory=dict)
    buffers: dict[int, Tensor] = field(default_factory=dict)  # running statistics
    broadcast: tuple[list[int], list[int], str] | None = None
    loss_location: str = ""
    compiled: str | None = None
    has_gradient_jumps: bool = False


class Origin(NamedTuple):
    """The weight that a tensor was made from, with no data."""

    identity: int
    shape: tuple[int, ...]
    address: int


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
    location: str = ""
    shape: tuple[int, ...] = ()
    dtype: torch.dtype | None = None
    weighted: bool = False  # some weight went into it
    from_data: bool = False
    layer: bool = False  # here weights meet data
    origin: Origin | None = None
    discrete: bool = False
    with_grad: bool = True  # whether autograd was on
    needs_grad: bool = False
    module: "ModuleCall | None" = None  # None outside a model
    mode: Mode | None = None
    recomputation: Recomputation | None = None
    draw: Draw | None = None
    fresh: bool = False  # `draw` was made for this step
    squares: float | None = None
    outline: Outline | None = None  # it stands for a model's whole forward pass
    inner: "Node | None" = None  # and this is that pass's last operation, if it was followed


@dataclass(slots=True)
class ModuleCall:
    name: str
    training: bool


class Graph:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self.nodes: Tags[Node] = Tags()
        self.draws: Tags[tuple[Draw, int]] = Tags()  # for data: the latest draw that went into it, and its step
        self.arguments: dict[int, Node] = {}  # the data given to the model that is running
        self.module: ModuleCall | None = None  # the innermost that is running
        self.recomputation: Recomputation | None = None
        self.sampling: tuple[Draw, int] | None = None  # the latest randint, and its step. NumPy may index with it
        self.serial = 0
        self._held: deque[tuple[Node, Forward, int]] = deque()
        self._bytes_held = 0

    def follows(self, tensor: Tensor) -> bool:
        key = id(tensor)
        return tensor.requires_grad or key in self.nodes.entries or key in self.arguments or type(tensor) is Parameter

    def operand(self, tensor: Tensor) -> Node:
        if node := self.arguments.get(id(tensor)):
            return node
        if is_weight(tensor):
            tensor = shards.as_optimized(tensor)
            origin = Origin(id(tensor), shape_of(tensor), address(tensor))
            return Node(
                "weight", tensor, shape=origin.shape, weighted=True, origin=origin, needs_grad=tensor.requires_grad
            )
        if (node := self.nodes.get(tensor)) is None:
            if tensor.requires_grad:
                return Node("opaque", tensor, shape=shape_of(tensor), weighted=True, needs_grad=True)
            return self.data(tensor)
        if node.kind == "op" and (node.step == self._journal.step or tensor.requires_grad):
            return node
        kind: Kind = "opaque" if tensor.requires_grad else "state" if node.weighted else "data"
        earlier = Node(kind, tensor, shape=shape_of(tensor), weighted=node.weighted, discrete=node.discrete)
        earlier.forward = node.forward if node.step == self._journal.step else None
        earlier.from_data, earlier.origin, earlier.needs_grad = kind != "opaque", node.origin, tensor.requires_grad
        return earlier

    def data(self, tensor: Tensor) -> Node:
        self.serial += 1
        draw, step = self.draws.get(tensor) or (None, -1)
        fresh, shape = step == self._journal.step, shape_of(tensor)
        return Node("data", tensor, serial=self.serial, shape=shape, from_data=tensor.ndim > 0, draw=draw, fresh=fresh)

    def begin_forward(self, data: Node, location: str) -> Forward:
        forward = Forward(data.tensor, location, perf_counter())
        if self.sampling and self.sampling[1] >= self._journal.step - 1:  # the next batch is often fetched early
            forward.sampling = self.sampling[0]
        if not torch.is_grad_enabled() and data.tensor is not None and is_dense(data.tensor):
            # A running total or a list of predictions would keep every batch of an evaluation alive.
            self._held.append((data, forward, data.tensor.nbytes))
            self._bytes_held += data.tensor.nbytes
            while self._bytes_held > _MOST_BYTES_HELD and len(self._held) > 1:
                node, oldest, size = self._held.popleft()
                oldest.release()
                node.tensor, self._bytes_held = None, self._bytes_held - size
        return forward

    def operation(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Node:
        """Describe a call that is about to be made."""
        parents: list[Node] = []
        constants: list[Any] = []
        node = Node("op", None, func, self._link(args, parents, constants))
        node.kwargs = {key: self._link(value, parents, constants) for key, value in kwargs.items()}
        if parents and parents[0].kind == "op" and parents[0].step < self._journal.step and describe(func).detaches:
            # What an earlier step hands on, such as a hidden state, does not bring that step's batch along.
            parents = [_as_state(parents[0], args[0].detach())]
            node.args = tuple(parents)
        node.parents, node.constants, node.location = tuple(parents), tuple(constants), self._journal.here()
        node.module, node.recomputation, node.with_grad = self.module, self.recomputation, self.records_gradients()
        bare_weights, forward = [], None
        for parent in parents:
            node.weighted |= parent.weighted
            node.discrete |= parent.discrete
            node.from_data |= parent.from_data
            if parent.weighted and not parent.from_data:
                bare_weights.append(parent)
            if parent.forward and (forward is None or parent.forward.started > forward.started):
                forward = parent.forward
        if bare_weights and node.from_data:
            # One number made of weights, meeting one made of data, is a penalty joining the loss.
            node.layer = any(p.shape for p in parents) or any(p.kind != "op" for p in bare_weights)
        if parents and parents[0].origin and all(parent.origin or not parent.shape for parent in parents):
            node.origin = parents[0].origin
        if forward is None and (data := next((p for p in parents if p.kind == "data" and p.shape), None)):
            forward = self.begin_forward(data, node.location)
        if forward and bare_weights:
            forward.weights |= {id(p.tensor): p.tensor for p in parents if p.kind == "weight" and p.tensor is not None}
        node.forward = forward
        return node

    def records_gradients(self) -> bool:
        """A reentrant checkpoint runs its block under no_grad, and again in the backward pass."""
        block = self.recomputation
        return torch.is_grad_enabled() or bool(block and block.reentrant and not block.cut_off)

    def attach(self, node: Node, result: Any) -> None:
        if isinstance(result, Tensor):
            self.add(node, result)
        elif isinstance(result, tuple | list):
            self.add(node, None)
            for index, item in enumerate(result):
                if isinstance(item, Tensor):
                    pick = replace(node, func=PICK, args=(node, index), kwargs={}, parents=(node,), constants=(index,))
                    pick.mode, pick.draw, pick.layer = None, None, False
                    self.add(pick, item)

    def add(self, node: Node, result: Tensor | None) -> None:
        self.serial += 1
        node.serial, node.step = self.serial, self._journal.step
        if result is not None and not isinstance(result, Parameter):
            node.shape, node.dtype, node.needs_grad = shape_of(result), result.dtype, result.requires_grad
            node.discrete |= node.weighted and not (result.is_floating_point() or result.is_complex())
            self.nodes.set(result, node)

    def end_step(self) -> None:
        """Cut off what is old, or a running total of losses would keep every batch alive."""
        self._held.clear()
        self._bytes_held, step = 0, self._journal.step
        if step % _STEPS_REMEMBERED:
            return
        stack, seen = [node for _, node in self.nodes.items() if node.parents], set()
        while stack:
            node = stack.pop()
            if node.kind == "op" and node.step < step - _STEPS_REMEMBERED:
                node.kind, node.args, node.kwargs, node.parents = "opaque", (), None, ()
                node.forward = node.outline = node.inner = None
            elif node not in seen:
                seen.add(node)
                stack += node.parents

    def _link(self, value: Any, parents: list[Node], constants: list[Any]) -> Any:
        """Return an argument with nodes in place of its tensors, and collect both its nodes and its constants."""
        if isinstance(value, Tensor):
            parents.append(node := self.operand(value))
            return node
        if isinstance(value, list | tuple):
            return tuple([self._link(item, parents, constants) for item in value])
        constants.append(value if type(value) in _PLAIN else _describe(value))
        return value


def _as_state(node: Node, tensor: Tensor) -> Node:
    return Node("state", tensor, shape=node.shape, weighted=node.weighted, from_data=node.from_data, origin=node.origin)


def ancestry(ends: Iterable[Node], after: int = -1, deep: bool = False) -> list[Node]:
    """Return the nodes that `ends` depend on: each operation in running order, after its own operands.

    Operations up to the serial number `after` count as operands. `deep` goes into the models that were followed.
    """

    def is_operation(node: Node) -> bool:
        return node.kind == "op" and node.serial > after

    def resolved(nodes: Iterable[Node]) -> Iterable[Node]:
        return [node.inner or node for node in nodes] if deep else nodes

    stack, operations = list(resolved(ends)), set()
    nodes = [node for node in stack if not is_operation(node)]
    while stack:
        node = stack.pop()
        if node not in operations and is_operation(node):
            operations.add(node)
            stack += resolved(node.parents)
    for operation in sorted(operations, key=lambda node: node.serial):
        nodes += [parent for parent in resolved(operation.parents) if parent not in operations]
        nodes.append(operation)
    return nodes


def tensors_in(value: Any) -> list[Tensor]:
    found = []
    items = value if isinstance(value, list | tuple) else value.values() if isinstance(value, Mapping) else (value,)
    for item in items:
        if isinstance(item, Tensor):
            found.append(item)
        elif isinstance(item, list | tuple | dict):
            found += tensors_in(item)
    return found


def is_weight(tensor: Tensor) -> bool:
    if isinstance(tensor, Parameter):
        return tensor.is_leaf
    # A slice that is taken without autograd, as in a custom function, looks like a leaf and is none.
    return tensor.is_leaf and tensor.requires_grad and not is_slice_of_graph(tensor)


def shape_of(tensor: Tensor) -> tuple[int, ...]:
    return () if tensor.is_nested or torch.nn.parameter.is_lazy(tensor) else tensor.shape


def address(tensor: Tensor) -> int:
    """Tensors with one address share their values. It is 0 for those that have no storage of their own."""
    tensor = unwrap(tensor)
    return tensor.untyped_storage().data_ptr() if type(tensor) in (Tensor, Parameter) and is_dense(tensor) else 0


def _describe(value: object) -> str:
    stable = isinstance(value, slice | torch.dtype | int | float) or value is Ellipsis
    return str(value) if stable else type(value).__name__
