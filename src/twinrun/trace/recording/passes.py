"""One backward pass, taken apart: its weights, its rows, and the program that led to its loss."""

import math
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import Parameter

from twinrun.trace.operations import PICK, is_loss
from twinrun.trace.recording.fingerprints import as_array
from twinrun.trace.recording.graph import Node, ancestry
from twinrun.trace.recording.watcher import describe
from twinrun.trace.records import Program

_PAIRWISE = {"sub", "rsub", "mul", "add", "mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss"}


@dataclass
class Roles:
    """Positions in `Pass.nodes`. They depend on the program alone, so they are worked out once for each."""

    inputs: list[int]
    targets: list[int]
    layers: set[int]
    batch: tuple[int | None, int | None, bool] | None = None  # see Pass.batch


class Pass:
    def __init__(self, losses: list[Tensor], ends: list[Node], is_optimized: Callable[[Tensor], bool]) -> None:
        self.ends, self.nodes = ends, ancestry(ends)
        self.loss = sum([_total(loss) for loss in losses])
        self.shortcut = next((node.shortcut for node in self.nodes if node.shortcut), None)
        self.weights = self._find_weights(losses, is_optimized)
        self.key = self._key()
        self.site = ""  # the recorder fills in these three
        self.loops: list[str] = []
        self.roles = Roles([], [], set())

    def _find_weights(self, losses: list[Tensor], is_optimized: Callable[[Tensor], bool]) -> list[Tensor]:
        found = {
            id(node.tensor): node.tensor for node in self.nodes if node.kind == "weight" and node.tensor is not None
        }
        found = self.shortcut.weights | found if self.shortcut else found
        if any(node.kind == "opaque" for node in self.nodes):
            found |= {id(leaf): leaf for leaf in _autograd_leaves(losses)}
        plain = [tensor for tensor in found.values() if type(tensor) is not Parameter and not is_optimized(tensor)]
        if plain and any(t.requires_grad for t in found.values() if not any(t is p for p in plain)):
            # Beside proper weights, a bare matrix that asks for a gradient is an input, as in a physics loss.
            for key in [id(tensor) for tensor in plain if tensor.ndim > 1]:
                del found[key]
            for node in self.nodes:
                if node.kind == "weight" and id(node.tensor) not in found:
                    node.kind = "data"
        return list(found.values())

    def _key(self) -> int:
        places = {node: place for place, node in enumerate(self.nodes)}
        return hash(
            tuple(
                [
                    (node.func, node.constants, node.dtype, len(node.shape), *[places[p] for p in node.parents])
                    if node.kind == "op"
                    else (node.kind, node.tensor is not None and node.tensor.ndim)
                    for node in self.nodes
                ]
            )
        )

    def find_roles(self) -> Roles:
        """Data is an input if it reaches a layer, and a target if it reaches the loss without one."""
        with_data: set[Node] = set()
        layers: set[Node] = set()
        for node in self.nodes:
            bare_weights = [parent for parent in node.parents if parent.weighted and parent not in with_data]
            # One number made of weights, meeting one made of data, is a penalty joining the loss.
            is_penalty = not any(map(_shape, node.parents)) and all(parent.kind == "op" for parent in bare_weights)
            if node.kind in ("data", "state") or any(parent in with_data for parent in node.parents):
                if node.kind == "op" or len(_shape(node)) or node.kind == "state":
                    with_data.add(node)
                if bare_weights and not is_penalty:
                    layers.add(node)
        feeds_layer: set[Node] = set()
        skips_layers = set(self.ends)
        for node in reversed(self.nodes):
            if node in layers or node in feeds_layer:
                feeds_layer.update(node.parents)
            if node in skips_layers and node not in layers:
                skips_layers.update(node.parents)
        data = [(place, node) for place, node in enumerate(self.nodes) if node.kind == "data"]
        return Roles(
            [place for place, node in data if node in feeds_layer],
            [place for place, node in data if node in skips_layers],
            {place for place, node in enumerate(self.nodes) if node in layers},
        )

    @property
    def batch(self) -> tuple[Node | None, Node | None, bool]:
        """Return the main input, the target, and whether the input has its rows on the second axis."""
        if self.roles.batch is None:
            main, target, second_axis = self._find_batch()
            places = [self.nodes.index(node) if node else None for node in (main, target)]
            self.roles.batch = places[0], places[1], second_axis
        first, second, second_axis = self.roles.batch
        return None if first is None else self.nodes[first], None if second is None else self.nodes[second], second_axis

    def _find_batch(self) -> tuple[Node | None, Node | None, bool]:
        inputs = [self.nodes[place] for place in self.roles.inputs if math.prod(_shape(self.nodes[place])) > 0]
        inputs = [node for node in inputs if _shape(node)]
        if not inputs:
            return None, None, False
        inputs = [node for node in inputs if node.forward] or inputs  # a model's arguments before its buffers
        first = min(inputs, key=lambda node: node.serial)
        # A generator's noise may come first, but the real data is the wider one.
        main = max(inputs, key=lambda node: (math.prod(_shape(node)), node is first)) if first.fresh else first
        shape = _shape(main)
        targets = [self.nodes[place] for place in self.roles.targets]
        for axis in (0, 1) if len(shape) > 1 else (0,):
            for target in targets:
                if _shape(target)[:1] == shape[axis : axis + 1]:
                    return main, target, axis == 1
        flattened = [t for t in targets if _shape(t) and len(shape) > 1 and _shape(t)[0] == shape[0] * shape[1]]
        lone = [t for t in targets if len(shape) == 1 and math.prod(_shape(t)) == 1]
        return main, next(iter(flattened + lone), None), False

    def rows(self) -> tuple[NDArray[Any], NDArray[Any] | None] | None:
        """Return inputs and targets as (rows, width) arrays."""
        main, target, second_axis = self.batch
        if main is None or main.tensor is None:
            return None
        x = as_array(main.tensor)
        y = None if target is None or target.tensor is None else as_array(target.tensor)
        count = 1 if x.ndim == 1 and y is not None and y.size == 1 else x.shape[second_axis]
        x = x.swapaxes(0, 1) if second_axis else x
        return x.reshape(count, -1), None if y is None or not y.size or y.size % count else y.reshape(count, -1)


def summarise(passes: list[Pass]) -> Program:
    operations = [node for one in passes for node in one.nodes if node.kind == "op"]
    names = [name_of(node) for node in operations]
    wiring = []
    for one in passes:
        places = {node: place for place, node in enumerate(one.nodes)}
        wiring += [[places[parent] for parent in node.parents] for node in one.nodes]
    structure = zlib.crc32(repr((names, wiring)).encode())
    last = passes[-1]
    main, target, second_axis = last.batch
    layers = [one.nodes[place] for one in passes for place in one.roles.layers]
    return Program(
        text=zlib.crc32(repr([node.constants for node in operations]).encode(), structure),
        structure=structure,
        dtypes=sorted({str(n.dtype).removeprefix("torch.") for n in layers if n.dtype and n.dtype.is_floating_point}),
        modes=[node.mode for node in last.nodes if node.mode],
        broadcast=_find_broadcast(last),
        input_shape=[size for axis, size in enumerate(_shape(main)) if axis != second_axis] if main else [],
        target_shape=list(_shape(target)[1:]) if target else None,
        input_site=next((node.forward.site for node in last.nodes if node.forward), ""),
        loss_site=next((node.site for node in last.nodes if target in node.parents), last.ends[0].site),
        backward_sites=[one.site for one in passes],
        loops=last.loops,
    )


def name_of(node: Node) -> str:
    return PICK if node.func == PICK else describe(node.func).name


def _find_broadcast(one: Pass) -> tuple[list[int], list[int], str] | None:
    """Find n predictions and n targets that met as an n-by-n table."""
    for place, node in enumerate(one.nodes):
        if node.kind != "op" or place in one.roles.layers or len(node.parents) != 2 or node.func == PICK:
            continue
        prediction, target = sorted(node.parents, key=_is_fixed)
        shapes = _shape(prediction), _shape(target)
        name = describe(node.func).short
        if name in _PAIRWISE and not _is_fixed(prediction) and (_is_fixed(target) or is_loss(name)):
            sizes = [math.prod(shape) for shape in shapes]
            if sizes[0] == sizes[1] < math.prod(torch.broadcast_shapes(*shapes)):
                return list(shapes[0]), list(shapes[1]), node.site
    return None


def _total(loss: Tensor) -> float:
    plain = not loss.ndim and not torch._C._are_functorch_transforms_active()
    return float(loss.item().real) if plain else float(as_array(loss).sum())


def _is_fixed(node: Node) -> bool:
    """Whether no gradient flows into it: it is data, or a target that a model computed."""
    return not node.needs_grad if node.tensor is None else not node.tensor.requires_grad


def _shape(node: Node) -> tuple[int, ...]:
    return node.shape if node.tensor is None else node.tensor.shape


def _autograd_leaves(losses: list[Tensor]) -> list[Tensor]:
    stack: list[Any] = [loss.grad_fn for loss in losses]
    seen, leaves = set(), []
    while stack:
        step = stack.pop()
        if step is not None and step not in seen:
            seen.add(step)
            leaves += [step.variable] if hasattr(step, "variable") else []
            stack += [following for following, _ in step.next_functions]
    return leaves
