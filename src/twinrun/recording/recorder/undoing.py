"""Run the user's code, and then put back all that it changed: tensors, gradients, attributes and random generators."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from inspect import isroutine
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.lazy import LazyModuleMixin
from torch.overrides import TorchFunctionMode

from twinrun.recording.recorder.fingerprints import has_values, is_dense, is_plain
from twinrun.recording.recorder.functions import describe
from twinrun.recording.recorder.graph import is_weight, tensors_in
from twinrun.recording.recorder.patches import Patches
from twinrun.recording.recorder.tags import Tags
from twinrun.recording.recorder.torch_compat import is_being_traced, outside_transforms, unwrap, without_dispatch_modes


class Originals(TorchFunctionMode):
    """Copies each tensor that is older than the block, before the block can first write to it.

    A function's name does not say whether it writes: `embedding` does, given a `max_norm`. So all go to the host.
    """

    def __init__(self) -> None:
        super().__init__()
        self.older: dict[int, Tensor] = {}  # by id, in the order of their first use
        self._values: list[tuple[Tensor, Tensor]] = []
        self._gradients: dict[int, tuple[Tensor, Tensor | None]] = {}
        self._generators: dict[int, tuple[torch.Generator, Tensor]] = {}
        self._containers: dict[int, tuple[Any, Any]] = {}
        self._is_new: Tags[bool] = Tags()  # of each storage that has been seen

    @property
    def weights(self) -> list[Tensor]:
        """All leaves that ask for a gradient, old or new."""
        return [weight for weight, _ in self._gradients.values() if weight.requires_grad]

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch.compiler.is_dynamo_compiling() or is_being_traced():
            return func(*args, **kwargs)
        if isinstance(generator := kwargs.get("generator"), torch.Generator):
            self._keep_generator(generator)
        for tensor in tensors_in((args, kwargs)):
            self.keep_tensor(tensor)
        result = func(*args, **kwargs)
        if describe(func).short != "grad":
            for tensor in map(unwrap, tensors_in([result])):
                if _has_memory(tensor) and self._is_new.get(tensor.untyped_storage()) is None:
                    self._is_new.set(tensor.untyped_storage(), True)
        return result

    def keep_tensor(self, tensor: Tensor) -> None:
        tensor = unwrap(tensor)
        if is_weight(tensor) and id(tensor) not in self._gradients:
            self._gradients[id(tensor)] = tensor, tensor.grad
            if tensor.grad is not None:
                self._keep_values(tensor.grad)
        if self._keep_values(tensor):
            self.older.setdefault(id(tensor), tensor)

    def keep_contents(self, value: Any) -> None:
        """Remember what a container or an object holds, and so on for all within it."""
        if isinstance(value, Tensor):
            self.keep_tensor(value)
        elif isinstance(value, torch.Generator):
            self._keep_generator(value)
        elif isinstance(value, nn.Module):
            for module in value.modules():
                self.keep_attributes(module)
            for buffer in value.buffers():  # compiled code may write to them unseen
                self.keep_tensor(buffer)
        elif isinstance(value, tuple):
            for item in value:
                self.keep_contents(item)
        elif isinstance(value, list | dict | set):
            if self._keep_container(value):
                self.keep_contents(tuple(value.values() if isinstance(value, dict) else value))
        elif hasattr(value, "__dict__") and not (isinstance(value, type | ModuleType) or isroutine(value)):
            self.keep_contents(vars(value))

    def keep_attributes(self, module: nn.Module) -> None:
        """A lazy module's first call changes its class and makes its weights, and that has to stay."""
        if (
            not isinstance(module, LazyModuleMixin)
            and "training" in vars(module)
            and self._keep_container(vars(module))
        ):
            for value in vars(module).values():
                if isinstance(value, list | dict | set):  # among them its tables of weights and buffers
                    self._keep_container(value)

    def restore(self) -> None:
        for whole, original in self._values:
            if len(whole) == len(original) and not torch.equal(whole.cpu(), original):
                whole.data.copy_(original)
        for weight, gradient in self._gradients.values():
            weight.grad = gradient
        for generator, state in self._generators.values():
            generator.set_state(state)
        for container, contents in self._containers.values():
            if isinstance(container, list):
                container[:] = contents
            elif isinstance(container, set):
                container.clear()
                container.update(contents)
            else:
                _restore_dict(container, contents)

    def _keep_values(self, tensor: Tensor) -> bool:
        """Return whether the tensor is older than the block."""
        if not _has_memory(tensor):
            return False
        storage = tensor.untyped_storage()
        if self._is_new.get(storage) is None:
            self._is_new.set(storage, False)
            with outside_transforms(), without_dispatch_modes():
                whole = torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(storage)
                self._values.append((whole, whole.to("cpu", copy=True)))
        return not self._is_new.get(storage)

    def _keep_generator(self, generator: torch.Generator) -> None:
        self._generators.setdefault(id(generator), (generator, generator.get_state()))

    def _keep_container(self, container: list[Any] | dict[Any, Any] | set[Any]) -> bool:
        """Return whether it is new to us."""
        if id(container) in self._containers:
            return False
        contents = dict(container) if isinstance(container, dict) else list(container)
        self._containers[id(container)] = container, contents
        return True


@contextmanager
def without_lasting_effect(*reachable: Any) -> Iterator[Originals]:
    """What the arguments hold is put back in full. Of all else, tensors and the attributes of modules are."""
    originals = Originals()
    originals.keep_contents(reachable)
    python_state = random.getstate()
    numpy_state = np.random.get_state()
    patches = Patches()

    def keep_first(change: Any, module: nn.Module, *args: Any, **kwargs: Any) -> Any:
        if not torch.compiler.is_dynamo_compiling() and id(module) not in made:
            originals.keep_attributes(module)
        return change(module, *args, **kwargs)

    def note_made(make: Any, module: nn.Module, *args: Any, **kwargs: Any) -> None:
        made.add(id(module))
        make(module, *args, **kwargs)

    made: set[int] = set()  # a module that the block makes has no earlier state to go back to
    patches.around(nn.Module, "__init__")(note_made)
    patches.around(nn.Module, "__setattr__")(keep_first)
    patches.around(nn.Module, "register_buffer")(keep_first)
    devices = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
    try:
        with torch.random.fork_rng(devices), originals:
            yield originals
    finally:
        patches.undo_all()
        originals.restore()
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def _has_memory(tensor: Tensor) -> bool:
    return is_plain(tensor) and is_dense(tensor) and has_values(tensor)


def _restore_dict(container: dict[Any, Any], contents: dict[Any, Any]) -> None:
    """Touch only what has changed, as some subclasses refuse any write."""
    for key in container.keys() - contents.keys():
        del container[key]
    for key, value in contents.items():
        if key not in container or container[key] is not value:
            container[key] = value
