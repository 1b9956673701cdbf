"""One backward pass, taken apart: its weights, its rows, and the program that led to its loss."""

import math
import zlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from torch import Tensor
from torch.nn import Parameter

from twinrun.recording.recorder import shards
from twinrun.recording.recorder.fingerprints import has_values, is_dense
from twinrun.recording.recorder.graph import Node, ancestry
from twinrun.recording.recorder.locations import Locations
from twinrun.recording.recorder.outlines import outline_of, reach
from twinrun.recording.recorder.torch_compat import custom_backward_of
from twinrun.recording.recorder.transfers import Later
from twinrun.recording.records import Program

MOST_CACHED = 256


class Batch(NamedTuple):
    """Where a pass has its rows, as positions among its nodes."""

    main: int | None
    target: int | None
    second_axis: bool  # the input has its rows there


class Pass:
    def __init__(self, losses: list[Tensor], ends: list[Node], is_optimized: Callable[[Tensor], bool]) -> None:
        self.losses = losses  # until the step has taken the pass
        self.ends = ends
        self.nodes = ancestry(ends)
        self.weights = self._find_weights(losses, is_optimized)
        places = {node: place for place, node in enumerate(self.nodes)}
        self.key = hash(
            tuple(
                [
                    (node.func, node.constants, node.dtype, len(node.shape), *[places[p] for p in node.parents])
                    if node.kind == "op"
                    else (node.kind, len(node.shape))
                    for node in self.nodes
                ]
            )
        )
        self.loss: Later[float] = lambda: math.nan  # the step fills in these
        self.stores = True  # its gradients went into `.grad`
        self.location = ""
        self.loops: list[str] = []
        self.custom_backwards: list[str] = []
        self.batch = Batch(None, None, False)

    @property
    def main(self) -> Node | None:
        return None if self.batch.main is None else self.nodes[self.batch.main]

    @property
    def target(self) -> Node | None:
        return None if self.batch.target is None else self.nodes[self.batch.target]

    def _find_weights(self, losses: list[Tensor], is_optimized: Callable[[Tensor], bool]) -> list[Tensor]:
        found: dict[int, Tensor] = {}
        for node in self.nodes:
            if node.outline:
                found |= node.outline.weights
            elif node.kind == "weight" and node.tensor is not None:
                found[id(node.tensor)] = node.tensor
        if any(node.kind == "opaque" for node in self.nodes):
            found |= {id(leaf): leaf for leaf in autograd_leaves(losses)}
        plain = {key for key, tensor in found.items() if not isinstance(tensor, Parameter) and not is_optimized(tensor)}
        if plain and any(tensor.requires_grad for key, tensor in found.items() if key not in plain):
            # Beside proper weights, a bare matrix that asks for a gradient is an input, as in a physics loss.
            found = {key: tensor for key, tensor in found.items() if key not in plain or tensor.ndim < 2}
            for node in self.nodes:
                if node.kind == "weight" and id(node.tensor) not in found:
                    node.kind = "data"
        return list(found.values())

    def find_batch(self) -> Batch:
        feeds_layer, skips_layers = reach(self.nodes, self.ends)
        data = [node for node in self.nodes if node.kind == "data"]
        inputs = [node for node in data if node in feeds_layer and node.shape and 0 not in node.shape]
        if not inputs:
            return Batch(None, None, False)
        inputs = [node for node in inputs if node.forward] or inputs  # a model's arguments before its buffers
        first = min(inputs, key=lambda node: node.serial)
        # A generator's noise may come first, or one observation of a rollout, but the real data is the wider one.
        is_prelude = first.fresh or first not in reach(self.nodes, self.ends, only_trained=True)[0]
        rivals = inputs if is_prelude else [first, *_beside_generated(self.nodes)]
        rivals = [node for node in rivals if node is first or not _is_blank(node.tensor)]
        main = max(rivals, key=lambda node: (math.prod(node.shape), node is first))
        targets = [node for node in data if node in skips_layers and not node.needs_grad]  # as in a gradient penalty
        target, second_axis = _target_of(main.shape, sorted(targets, key=lambda node: node.tensor is main.tensor))
        return Batch(self.nodes.index(main), self.nodes.index(target) if target else None, second_axis)

    def rows(self) -> tuple[int, Tensor, Tensor | None] | None:
        """Return the number of rows, the inputs and the targets, both with their rows first."""
        main, target = self.main, self.target
        x, y = main.tensor if main else None, target.tensor if target else None
        if x is None or not is_dense(x) or not x.numel():
            return None
        y = y if y is not None and is_dense(y) and y.numel() else None
        count = 1 if x.ndim == 1 and y is not None and y.numel() == 1 else x.shape[self.batch.second_axis]
        x = x.swapaxes(0, 1) if self.batch.second_axis else x
        return count, x, None if y is None or y.numel() % count else y


def program_of(passes: list[Pass]) -> Program:
    outlines, last = [outline_of(one.nodes) for one in passes], passes[-1]
    main, target = last.main, last.target
    meeting = next((node.location for node in last.nodes if target in node.parents), last.ends[0].location)
    return Program(
        text=zlib.crc32(repr([outline.text for outline in outlines]).encode()),
        structure=zlib.crc32(repr([outline.structure for outline in outlines]).encode()),
        dtypes=sorted(set().union(*(outline.dtypes for outline in outlines))),
        modes=outlines[-1].modes,
        broadcast=outlines[-1].broadcast,
        input_shape=[size for axis, size in enumerate(main.shape) if axis != last.batch.second_axis] if main else [],
        target_shape=list(target.shape[1:]) if target else None,
        input_location=next((node.forward.location for node in last.nodes if node.forward), ""),
        loss_location=outlines[-1].loss_location or meeting,
        backward_locations=[one.location for one in passes],
        loops=last.loops,
        recomputations=outlines[-1].recomputations,
        compiled=outlines[-1].compiled,
        has_gradient_jumps=any(outline.has_gradient_jumps for outline in outlines),
        custom_backwards=last.custom_backwards,
    )


def autograd_leaves(results: list[Tensor]) -> list[Tensor]:
    return [shards.as_optimized(node.variable) for node in _autograd_nodes(results) if hasattr(node, "variable")]


def custom_backwards(losses: list[Tensor], locations: Locations) -> list[str]:
    """Return the first statement of each backward function of the user's that a gradient goes through."""
    codes = dict.fromkeys(filter(None, map(custom_backward_of, _autograd_nodes(losses))))
    return [locations.body_of(code) for code in codes if locations.of(code)]


def _autograd_nodes(results: list[Tensor]) -> Iterator[Any]:
    stack: list[Any] = [result.grad_fn for result in results]
    seen = set()
    while stack:
        node = stack.pop()
        if node is not None and node not in seen:
            seen.add(node)
            yield node
            stack += [following for following, _ in reversed(node.next_functions)]


def _is_blank(tensor: Tensor | None) -> bool:
    """As a recurrent network's first state is."""
    return tensor is not None and is_dense(tensor) and has_values(tensor) and not tensor.any()


def _beside_generated(nodes: list[Node]) -> list[Node]:
    """Return the data given to a model that another call gives generated rows, as a critic is given both."""
    calls = [(set(n.outline.weights), n.parents, any(p.weighted for p in n.parents)) for n in nodes if n.outline]
    critics = [weights for weights, _, is_generated in calls if is_generated]
    given = [p for weights, parents, is_generated in calls if weights in critics and not is_generated for p in parents]
    return [node for node in given if node.kind == "data" and node.shape]


def _target_of(shape: tuple[int, ...], candidates: list[Node]) -> tuple[Node | None, bool]:
    """Return the target that goes with an input of this shape, and whether its rows are on the input's second axis."""
    for axis in (0, 1) if len(shape) > 1 else (0,):
        for target in candidates:
            if target.shape[:1] == shape[axis : axis + 1]:
                return target, axis == 1
    flattened = [t for t in candidates if t.shape and len(shape) > 1 and t.shape[0] == shape[0] * shape[1]]
    lone = [t for t in candidates if len(shape) == 1 and math.prod(t.shape) == 1]
    return next(iter(flattened + lone), None), False
