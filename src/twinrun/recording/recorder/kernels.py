"""Custom kernels: a Triton launch, a custom operator, flex_attention or `torch.cond`. Each is one operation.

Nothing declares what such a kernel writes, so its operands are compared before and after. It gets a shadow by being run
again on copies of the operands' shadows. That is sound only if it follows its operands' types, which most do.
"""

import inspect
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from twinrun.recording.recorder import torch_compat as compat
from twinrun.recording.recorder.fingerprints import is_dense
from twinrun.recording.recorder.graph import tensors_in
from twinrun.recording.recorder.shadows import Shadows
from twinrun.recording.recorder.torch_compat import tree_leaves, tree_map_only
from twinrun.recording.tape import Shadowing

_NARROWS = re.compile(r"float16|float8|\bhalf\b|tl\.dot\(")  # Triton's product is TF32 by default
_PLAUSIBLE = 0.1  # a shadow that is further from its value shows a kernel that has misread the wider type
_MAY_BE_ADDRESS = 2**32


@dataclass(frozen=True)
class Kernel:
    name: str
    functions: tuple[Any, ...]  # the Python that defines it, the main one first

    @staticmethod
    def of_triton(launchable: Any) -> "Kernel":
        function = _innermost(launchable)
        return Kernel(function.__name__, (function, *_triton_helpers(function)))

    @staticmethod
    def of_operator(operation: Any, args: Any) -> "Kernel | None":
        if compat.is_higher_order(operation):
            return Kernel(operation.name(), tuple(leaf for leaf in tree_leaves(args) if inspect.isfunction(leaf)))
        function = compat.python_function_of(operation)
        return Kernel(compat.schema_of(operation).name, (function,)) if function else None

    @cached_property
    def source(self) -> str | None:
        try:
            return "".join(map(inspect.getsource, self.functions))
        except (OSError, TypeError):
            return None

    @property
    def follows_types(self) -> bool:
        """Whether its source names no type narrower than float32."""
        return self.source is not None and not _NARROWS.search(self.source)


@dataclass(frozen=True)
class Outcome:
    result: Any
    written: list[Tensor]
    shadowing: Shadowing


def run_kernel(kernel: Kernel, call: Callable[..., Any], args: Any, kwargs: Any, shadows: Shadows | None) -> Outcome:
    operands = [tensor for tensor in tensors_in((args, kwargs)) if is_dense(tensor)]
    before = [_bits(tensor) for tensor in operands]
    # An address would lead a second run to the script's own memory.
    has_address = any(type(leaf) is int and leaf >= _MAY_BE_ADDRESS for leaf in tree_leaves((args, kwargs)))
    copies = shadows.copies(operands) if shadows and kernel.follows_types and not has_address else None
    result = call(*args, **kwargs)
    written = [tensor for tensor, bits in zip(operands, before, strict=True) if not torch.equal(_bits(tensor), bits)]
    if shadows is None:
        return Outcome(result, written, "")
    for tensor in written:
        shadows.forget(tensor)
    if copies is not None:
        with suppress(Exception), torch.random.fork_rng(devices=[]):  # as when it does not compile for float64
            wide_args, wide_kwargs = tree_map_only(Tensor, lambda tensor: copies[id(tensor)], (args, kwargs))
            pairs = list(zip(tensors_in([result]), tensors_in([call(*wide_args, **wide_kwargs)]), strict=True))
            pairs += [(tensor, copies[id(tensor)]) for tensor in written]
            if all(_is_plausible(tensor, shadow) for tensor, shadow in pairs):
                for tensor, shadow in pairs:
                    shadows.assign(tensor, shadow)
                return Outcome(result, written, "single")
    return Outcome(result, written, "opaque")


def _bits(tensor: Tensor) -> Tensor:
    return tensor.detach().flatten().clone().view(torch.uint8)


def _is_plausible(tensor: Tensor, shadow: Tensor) -> bool:
    own = tensor.detach().double().nan_to_num(0, 0, 0)
    exact = shadow.double().nan_to_num(0, 0, 0)
    return own.shape == exact.shape and bool((own - exact).norm() <= _PLAUSIBLE * own.norm())


def _innermost(launchable: Any) -> Any:
    """Autotuners and heuristics each wrap what they launch as `fn`."""
    while not inspect.isfunction(launchable):
        launchable = launchable.fn
    return launchable


def _triton_helpers(function: Any) -> Iterator[Any]:
    for name in function.__code__.co_names:
        helper = function.__globals__.get(name)
        if type(helper).__module__.startswith("triton.") and hasattr(helper, "fn"):
            yield _innermost(helper)
