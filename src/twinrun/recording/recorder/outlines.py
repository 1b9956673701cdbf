"""Read a list of operations: which data is input and which is target, and what the operations amount to."""

import math
import zlib
from collections.abc import Sequence

import torch

from twinrun.recording.operations import is_loss
from twinrun.recording.recorder.functions import describe
from twinrun.recording.recorder.graph import Node, Outline

_PAIRWISE = {"sub", "rsub", "mul", "add", "mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss"}


def reach(nodes: Sequence[Node], ends: Sequence[Node], only_trained: bool = False) -> tuple[set[Node], set[Node]]:
    """Return the nodes that reach a layer, like an input, and those that reach an end without one, like a target."""
    feeds_layer: set[Node] = set()
    skips_layers = {*ends, *(end.inner for end in ends if end.inner)}
    for node in reversed(nodes):
        parents = [*node.parents, *(parent.inner for parent in node.parents if parent.inner)]
        if (node.layer and (node.with_grad or not only_trained)) or node in feeds_layer:
            feeds_layer.update(parents)
        if node in skips_layers and not node.layer:
            skips_layers.update(parents)
    return feeds_layer, skips_layers


def outline_of(nodes: Sequence[Node], after: int = -1) -> Outline:
    """`nodes` and `after` are as for `ancestry`."""
    operations = [node for node in nodes if node.kind == "op" and node.serial > after]
    places = {node: place for place, node in enumerate(nodes)}
    names = [node.outline.structure if node.outline else describe(node.func).name for node in operations]
    wiring = [[places.get(parent) for parent in node.parents] for node in operations]
    structure = zlib.crc32(repr((names, wiring)).encode())
    outline = Outline(zlib.crc32(repr([node.constants for node in operations]).encode(), structure), structure)
    outline.weights, outline.buffers = (
        {id(node.tensor): node.tensor for node in nodes if node.kind == kind and node.tensor is not None}
        for kind in ("weight", "buffer")
    )
    for node in operations:
        if node.recomputation and node.recomputation not in outline.recomputations:
            outline.recomputations.append(node.recomputation)
        if node.outline:
            _include(outline, node.outline)
            continue
        if node.layer and node.dtype and node.dtype.is_floating_point:
            outline.dtypes.add(str(node.dtype).removeprefix("torch."))
        outline.modes += [node.mode] if node.mode else []
        outline.has_gradient_jumps |= describe(node.func).has_gradient_jump
        outline.broadcast = outline.broadcast or _broadcast(node)
    return outline


def _include(outline: Outline, model: Outline) -> None:
    outline.dtypes |= model.dtypes
    outline.modes += model.modes
    outline.recomputations += [block for block in model.recomputations if block not in outline.recomputations]
    outline.weights |= model.weights
    outline.buffers |= model.buffers
    outline.has_gradient_jumps |= model.has_gradient_jumps
    outline.broadcast = outline.broadcast or model.broadcast
    outline.loss_location = model.loss_location or outline.loss_location
    outline.compiled = model.compiled if outline.compiled is None else outline.compiled


def _broadcast(node: Node) -> tuple[list[int], list[int], str] | None:
    """Find n predictions and n targets that met as an n-by-n table."""
    name = describe(node.func).short
    if node.layer or len(node.parents) != 2 or name not in _PAIRWISE:
        return None
    prediction, target = sorted(node.parents, key=lambda parent: not parent.needs_grad)
    if prediction.needs_grad and (not target.needs_grad or is_loss(name)):
        table = torch.broadcast_shapes(prediction.shape, target.shape)
        if math.prod(prediction.shape) == math.prod(target.shape) < math.prod(table):
            return list(prediction.shape), list(target.shape), node.location
    return None
