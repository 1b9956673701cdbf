"""Say where an operation on the tape belongs: to which line and module, and to which forward operation."""

import sys
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from twinrun.recording.recorder import torch_compat as compat
from twinrun.recording.recorder.journal import Journal
from twinrun.recording.recorder.patches import Patches
from twinrun.recording.recorder.tags import Tags
from twinrun.recording.records import THROUGH, own_line
from twinrun.recording.tape import Entry, Tape


class Placement:
    def __init__(self, tape: Tape, journal: Journal) -> None:
        self._tape = tape
        self._locations = journal.locations
        self._made_at: Tags[str] = Tags()  # by module
        self._names: Tags[dict[int, str]] = Tags()  # by outermost module: the dotted name of each part
        self._forwards: dict[int, int] = {}  # the entry that each of autograd's nodes belongs to
        self._autocasts: list[str] = []  # the lines of those that are open

    def watch(self, patches: Patches) -> None:
        @patches.around(nn.Module, "__init__")
        def note_module(make: Any, module: nn.Module, *args: Any, **kwargs: Any) -> None:
            make(module, *args, **kwargs)
            forward = getattr(type(module).forward, "__code__", None)
            if not (forward and self._locations.of(forward)):  # the user's own module shows its own lines
                self._made_at.set(module, self._locations.here())

        @patches.around(torch.autocast, "__enter__")
        def open_autocast(enter: Any, context: torch.autocast) -> Any:
            self._autocasts.append(self._locations.here())
            return enter(context)

        @patches.around(torch.autocast, "__exit__")
        def close_autocast(leave: Any, context: torch.autocast, *error: Any) -> Any:
            del self._autocasts[-1:]
            return leave(context, *error)

    def place(self, entry: Entry, operands: Sequence[Tensor]) -> None:
        """`operands` are the tensors of the entry's inputs."""
        if (node := compat.running_backward_node()) is not None:
            self._place_in_backward(entry, node)
            return
        self._forwards.setdefault(compat.latest_backward_node(), len(self._tape.entries))
        entry.site = self._locations.site()
        if entry.operation == "_to_copy" and self._autocasts:
            entry.autocast = self._autocasts[0]  # the outermost keeps the cache of casts
        if modules := compat.running_modules(sys._getframe()):
            self._place_in_module(entry, operands, inner=modules[0], outer=modules[-1])
        for tensor, position in zip(operands, entry.inputs, strict=True):
            self._pass_on_gradient(tensor, position)

    def _place_in_module(self, entry: Entry, operands: Sequence[Tensor], inner: nn.Module, outer: nn.Module) -> None:
        if (names := self._names.get(outer)) is None:
            parts = (*outer.named_modules(), *outer.named_parameters(), *outer.named_buffers())
            names = {id(part): compat.without_compiler_prefix(name) for name, part in parts}
            self._names.set(outer, names)
        entry.module = names.get(id(inner)) or type(inner).__name__
        entry.training = inner.training
        entry.module_location = self._made_at.get(inner) or ""
        entry.in_model = next(outer.parameters(), None) is not None
        for tensor, position in zip(operands, entry.inputs, strict=True):
            if isinstance(tensor, nn.Parameter) or not self._tape[position].name:
                self._tape[position].name = names.get(id(tensor), self._tape[position].name)

    def _pass_on_gradient(self, tensor: Tensor, position: int) -> None:
        """A custom autograd function runs without gradients, and yet passes one on."""
        if tensor.grad_fn is not None and not self._tape[position].needs_grad:
            start = self._forwards.get(compat.number_of(tensor.grad_fn), position)
            for inner in self._tape.entries[start : position + 1]:
                inner.needs_grad = True

    def _place_in_backward(self, entry: Entry, node: Any) -> None:
        """A hook or a custom backward function has lines of its own. For torch's, the forward operation's stand in.

        Nothing here looks at the call of `backward`, since on CUDA this runs in a thread that has not made it.
        """
        entry.phase = "backward"
        entry.forward = self._forwards.get(compat.number_of(node), -1)
        forward = self._tape[entry.forward] if entry.forward >= 0 else entry
        own = self._locations.in_stack(compat.lines_within_backward(sys._getframe()))
        entry.in_custom_backward = bool(own and compat.custom_backward_of(node))
        entry.module = forward.module
        if not own:
            entry.location = forward.location
            entry.site = forward.site
            entry.module_location = forward.module_location
        elif self._locations.is_users(own):
            entry.location = own
        else:
            entry.location = own_line(forward.location) + THROUGH + own
