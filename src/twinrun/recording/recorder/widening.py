"""Compute one of torch's operations in float64. Most take wider operands as they are; the exceptions are here."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from twinrun.recording.recorder.graph import tensors_in
from twinrun.recording.recorder.torch_compat import Schema

Arguments = dict[str, Any]  # of one call, by name, with the defaults filled in

# Kernels insist on float32 for these. They hold counts and powers of two, which it keeps exactly.
_STAY_SINGLE = {"state_steps", "grad_scale", "found_inf", "inv_scale"}


def wide(dtype: torch.dtype) -> torch.dtype:
    if dtype.is_complex:
        return torch.complex128
    if dtype.is_floating_point:
        return torch.float64
    return dtype


def widened(arguments: Arguments, shadow_of: Callable[[Tensor], Tensor]) -> Arguments:
    """Return a call's arguments with a shadow for each tensor, and a wide type for each type."""

    def widen(value: Any) -> Any:
        if isinstance(value, Tensor):
            return shadow_of(value)
        if isinstance(value, torch.dtype):
            return wide(value)
        if isinstance(value, list | tuple):
            return [widen(item) for item in value]
        return value

    found = {name: value if name in _STAY_SINGLE else widen(value) for name, value in arguments.items()}
    if "half_to_float" in found:  # of a softmax
        found["half_to_float"] = False
    return found


def is_drawn(schema: Schema, arguments: Arguments) -> bool:
    """Whether a call's result is random numbers, which a second call would not repeat."""
    if _is_fused_attention(schema):
        return bool(arguments["dropout_p"])
    return schema.is_random and schema.name != "native_dropout"


def compute(func: Any, schema: Schema, arguments: Arguments, result: Any) -> Any:
    """Return the shadow of the `result` that a call has given. `arguments` are widened."""
    if schema.name == "native_dropout":
        return _dropout(arguments, mask=result[1])
    if _is_fused_attention(schema):
        if schema.name.endswith("_backward"):
            return _attention_backward(arguments)
        return [_attention(arguments)]
    positional = [arguments[name] for name in schema.defaults if name not in schema.keywords]
    keywords = {name: arguments[name] for name in schema.keywords}
    if any(tensor.is_floating_point() for tensor in tensors_in(arguments)):
        return func(*positional, **keywords)
    with _wide_by_default():  # as for `linspace`, or a quotient of whole numbers
        return func(*positional, **keywords)


@contextmanager
def _wide_by_default() -> Iterator[None]:
    before = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(before)


def _dropout(arguments: Arguments, mask: Tensor) -> list[Tensor]:
    """An accelerator draws the mask and applies it in one kernel."""
    kept = arguments["input"] * mask
    if arguments["train"] is False or arguments["p"] == 1:
        return [kept]
    return [kept / (1 - arguments["p"])]


# An accelerator's attention kernels take no float64. All name their arguments alike, so one formula serves them all.
# It goes through the batch row by row, since the weights of all rows at once are what those kernels avoid holding.


def _is_fused_attention(schema: Schema) -> bool:
    return schema.name.startswith("_scaled_dot_product_") and "math" not in schema.name


def _attention(arguments: Arguments) -> Tensor:
    values = _for_each_head(arguments["value"], arguments["query"])
    return torch.stack([weights @ value for weights, value in zip(_attention_weights(arguments), values, strict=True)])


def _attention_backward(arguments: Arguments) -> list[Tensor]:
    query = arguments["query"]
    key = _for_each_head(arguments["key"], query)
    value = _for_each_head(arguments["value"], query)
    incoming = arguments["grad_out" if "grad_out" in arguments else "grad_out_"]
    wants_bias = arguments.get("grad_input_mask", [False])[-1]
    of_query, of_key, of_value, of_bias = [], [], [], []
    for row, weights in enumerate(_attention_weights(arguments)):
        of_weights = incoming[row] @ value[row].mT
        of_scores = weights * (of_weights - (weights * of_weights).sum(-1, keepdim=True))
        of_query.append(of_scores @ key[row] * _scale(arguments))
        of_key.append(of_scores.mT @ query[row] * _scale(arguments))
        of_value.append(weights.mT @ incoming[row])
        if wants_bias:
            of_bias.append(of_scores)
    groups = arguments["key"].shape[1]
    gradients = [torch.stack(of_query)]
    gradients += [torch.stack(rows).unflatten(1, (groups, -1)).sum(2) for rows in (of_key, of_value)]
    if wants_bias:
        gradients.append(torch.stack(of_bias))
    return gradients


def _attention_weights(arguments: Arguments) -> Iterator[Tensor]:
    query = arguments["query"]
    key = _for_each_head(arguments["key"], query)
    bias = arguments.get("attn_mask", arguments.get("attn_bias"))
    for row in range(len(query)):
        scores = query[row] @ key[row].mT * _scale(arguments)
        if bias is not None:
            scores += bias.expand(len(query), *scores.shape)[row]
        if arguments["is_causal"]:
            is_ahead = torch.ones(scores.shape[-2:], dtype=torch.bool, device=scores.device).triu(1)
            scores.masked_fill_(is_ahead, -math.inf)
        sees_nothing = scores.isneginf().all(-1, keepdim=True)
        yield scores.softmax(-1).masked_fill_(sees_nothing, 0)


def _scale(arguments: Arguments) -> float:
    if arguments["scale"] is None:
        return 1 / math.sqrt(arguments["query"].shape[-1])
    return float(arguments["scale"])


def _for_each_head(tensor: Tensor, query: Tensor) -> Tensor:
    """Several heads of the query may share one key and value."""
    return tensor.repeat_interleave(query.shape[1] // tensor.shape[1], dim=1)
