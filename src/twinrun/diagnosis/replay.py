"""Run a recorded step again, with other weights or data, in double precision and without dropout.

That makes experiments possible on traces: do two programs compute the same thing from the same operands?
"""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.overrides import get_overridable_functions, resolve_name

from twinrun.recording.operations import PICK, find_dropout, has_dropout, short_name
from twinrun.recording.records import Snapshot
from twinrun.recording.trace import NamedArrays

Array = NDArray[Any]
_CASTS = {"float", "half", "bfloat16", "double"}
_MOVES = {"to", "cuda", "cpu", "type"}


@dataclass(frozen=True)
class Replayed:
    loss: float
    values: dict[int, Array]  # of the operations that were asked for
    gradients: dict[int, Array]  # by weight
    injected_gradient: Array | None


def replay(
    snapshot: Snapshot,
    arrays: NamedArrays,
    keep: set[int],
    injected: tuple[int, Array] | None = None,
) -> Replayed | None:
    """`injected` replaces one operation's result. Returns None if the step cannot be run with these arrays."""
    try:
        with torch.random.fork_rng([]), torch.enable_grad(), warnings.catch_warnings(action="ignore"):
            return _replay(snapshot, arrays, keep, injected)
    except Exception:  # a shape that the script had fixed, or an operation that we do not know
        return None


def _replay(snapshot: Snapshot, arrays: NamedArrays, keep: set[int], injected: tuple[int, Array] | None) -> Replayed:
    torch.default_generator.manual_seed(0)
    weights = {v.weight: _tensor(arrays[f"before{v.weight}"], True) for v in snapshot.values if v.kind == "weight"}
    probe = _tensor(injected[1] if injected else np.zeros(1), True)
    results: list[Any] = []
    kept = {}
    for index, value in enumerate(snapshot.values):
        if injected and index == injected[0]:
            result = probe.reshape(value.shape).clone()
        elif value.kind == "weight":
            result = weights[value.weight]
        elif value.kind != "op":
            result = _tensor(arrays[f"value{index}"], value.with_grad)
        else:
            with torch.set_grad_enabled(value.with_grad):
                result = _apply(value.name, _decode(value.args, results), _decode_all(value.kwargs, results))
        if index in keep and isinstance(result, Tensor):
            kept[index] = result.numpy(force=True).copy()  # a later operation may work in place
        results.append(result)
    loss = torch.stack([results[index].sum() for index in snapshot.losses]).sum()
    *gradients, probed = torch.autograd.grad(loss, [*weights.values(), probe], materialize_grads=True)
    by_weight = {number: gradient.to_dense().numpy() for number, gradient in zip(weights, gradients, strict=True)}
    return Replayed(loss.item(), kept, by_weight, probed.numpy() if injected else None)


def _apply(name: str, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
    short, args = short_name(name), list(arguments)
    if name == PICK:
        return args[0][args[1]]
    if short in _CASTS or short in _MOVES:
        like = [x.dtype if isinstance(x, Tensor) else x for x in (*args[1:], *options.values())]
        dtype = torch.float64 if short in _CASTS else next((x for x in like if isinstance(x, torch.dtype)), None)
        return args[0].to(dtype)
    if has_dropout(short):
        place, _, _ = find_dropout(short, args, options)
        (args if isinstance(place, int) else options)[place] = 0.0  # type: ignore[index]
    result = _functions()[name](*args, **options)
    return args[0] if short == "setitem" else result


@cache
def _functions() -> dict[str | None, Callable[..., Any]]:
    """A trace may come from a stranger, so it can name only tensor functions, which touch no file."""
    functions = [function for group in get_overridable_functions().values() for function in group]
    return {resolve_name(function): function for function in functions} | {"torch.grad": torch.autograd.grad}


def _tensor(array: Array, with_grad: bool) -> Tensor:
    tensor = torch.tensor(array)
    if tensor.is_floating_point() or tensor.is_complex():
        return tensor.to(torch.promote_types(tensor.dtype, torch.float64)).requires_grad_(with_grad)
    return tensor


def _decode_all(options: Mapping[str, Any] | None, results: list[Any]) -> dict[str, Any]:
    return {key: _decode(value, results) for key, value in (options or {}).items()}


def _decode(value: Any, results: list[Any]) -> Any:
    match value:
        case list():
            return tuple(_decode(item, results) for item in value)
        case {"value": index}:
            return results[index]
        case {"slice": parts}:
            return slice(*parts)
        case {"array": items}:
            return items
        case {"torch": name}:
            dtype = getattr(torch, name.removeprefix("torch."))
            return torch.float64 if dtype.is_floating_point else dtype
        case {"other": "ellipsis"}:
            return ...
        case dict():
            return None
    return value
