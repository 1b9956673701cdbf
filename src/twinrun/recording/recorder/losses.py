"""Tell a loss from the other numbers that a script takes out of a forward pass."""

import math
from typing import NamedTuple

from twinrun.recording.recorder.graph import Node

_COPIES = ("detach", "cpu", "to", "float", "double", "clone", "squeeze")
_CLASS_LOSSES = ("cross_entropy", "nll_loss")  # one term for each target, not for each logit
_SAME_AS = {"nll_loss": "cross_entropy", "binary_cross_entropy_with_logits": "binary_cross_entropy"}


class Loss(NamedTuple):
    function: str = ""  # empty if the number is not known to be a loss
    terms: int = 0
    summed: bool = False


def loss_of(node: Node) -> Loss:
    """Know torch's loss functions, and a mean or sum of their terms, of squares, or of absolute values."""
    node = _uncopied(node)
    name = _name(node)
    if name in ("mean", "sum") and node.parents:
        terms = _uncopied(node.parents[0])
        function = _loss_function(terms) if terms.shape else ""
        if _name(terms) == "square" or (_name(terms) == "pow" and terms.constants == (2,)):
            function = "mse_loss"
        return Loss(function or "l1_loss" * (_name(terms) == "abs"), math.prod(terms.shape), name == "sum")
    reduction = (node.kwargs or {}).get("reduction", "mean")
    if not _loss_function(node) or reduction not in ("mean", "sum") or len(node.parents) < 2:
        return Loss(summed=reduction == "sum")
    shape = node.parents[0].shape
    classes = shape[min(1, len(shape) - 1)] if name in _CLASS_LOSSES else 1
    return Loss(_loss_function(node), math.prod(shape) // max(classes, 1), reduction == "sum")


def _loss_function(node: Node) -> str:
    name = _name(node)
    from_torch = getattr(node.func, "__module__", "") == "torch.nn.functional"
    return _SAME_AS.get(name, name) if from_torch and (name.endswith("_loss") or "cross_entropy" in name) else ""


def _uncopied(node: Node) -> Node:
    node = node.inner or node
    while node.parents and _name(node) in _COPIES:
        node = node.parents[0].inner or node.parents[0]
    return node


def _name(node: Node) -> str:
    return str(getattr(node.func, "__name__", "")).strip("_")
