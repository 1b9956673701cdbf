"""Run the user's code, and then put back all that it changed: tensors, gradients, modes and random generators."""

import random
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from twinrun.recording.recorder.fingerprints import has_values, is_dense
from twinrun.recording.recorder.functions import describe
from twinrun.recording.recorder.graph import is_weight, tensors_in
from twinrun.recording.recorder.patches import Patches
from twinrun.recording.recorder.tags import Tags


class _Originals(TorchFunctionMode):
    """Copies each tensor that is older than the block, before the block can first write to it."""

    def __init__(self) -> None:
        super().__init__()
        self.values: list[tuple[Tensor, Tensor]] = []
        self.gradients: dict[int, tuple[Tensor, Tensor | None]] = {}
        self.generators: dict[int, tuple[torch.Generator, Tensor]] = {}
        self._known: Tags[bool] = Tags()  # the storages that are new, or copied already

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch.compiler.is_dynamo_compiling():
            return func(*args, **kwargs)
        if isinstance(generator := kwargs.get("generator"), torch.Generator):
            self.generators.setdefault(id(generator), (generator, generator.get_state()))
        for tensor in tensors_in((args, kwargs)):
            self.keep(tensor, may_change=not is_weight(tensor) or describe(func).in_place or describe(func).detaches)
        result = func(*args, **kwargs)
        operands = {id(tensor.untyped_storage()) for tensor in tensors_in((args, kwargs)) if is_dense(tensor)}
        for tensor in tensors_in([result]):
            if is_dense(tensor) and id(tensor.untyped_storage()) not in operands and describe(func).short != "grad":
                self._known.set(tensor.untyped_storage(), True)
        return result

    def keep(self, tensor: Tensor, may_change: bool) -> None:
        if is_weight(tensor) and id(tensor) not in self.gradients:
            self.gradients[id(tensor)] = tensor, tensor.grad
            if tensor.grad is not None:
                self.keep(tensor.grad, may_change=True)
        if may_change and is_dense(tensor) and has_values(tensor) and not self._known.get(tensor.untyped_storage()):
            self._known.set(tensor.untyped_storage(), True)
            whole = torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(tensor.untyped_storage())
            self.values.append((whole, whole.clone()))

    def restore(self) -> None:
        for whole, original in self.values:
            if not torch.equal(whole, original):
                whole.copy_(original)
        for weight, gradient in self.gradients.values():
            weight.grad = gradient
        for generator, state in self.generators.values():
            generator.set_state(state)


@contextmanager
def without_lasting_effect(buffers: Iterable[Tensor] = ()) -> Iterator[None]:
    """`buffers` are those that compiled code may write to unseen."""
    originals, patches, modes = _Originals(), Patches(), dict[nn.Module, bool]()
    for buffer in buffers:
        originals.keep(buffer, may_change=True)
    streams = random.getstate(), np.random.get_state()

    @patches.around(nn.Module, "train")
    def note_mode(train: Any, module: nn.Module, *args: Any, **kwargs: Any) -> Any:
        modes.setdefault(module, module.training)
        return train(module, *args, **kwargs)

    try:
        with torch.random.fork_rng(range(torch.cuda.device_count() * torch.cuda.is_initialized())), originals:
            yield
    finally:
        patches.undo_all()
        originals.restore()
        for module, training in modes.items():
            module.training = training
        random.setstate(streams[0])
        np.random.set_state(streams[1])
