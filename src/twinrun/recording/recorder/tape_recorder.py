"""Decide which stretches of a run go on its tape, and mark the values that the diagnosis starts from.

A rerun for step k tapes the set-up with the first step, and then steps k - 1 and k. Shadows begin with step k. A run
that is not asked for a tape keeps only its results, in case it never trains.

A rerun may also have shadows and no tape. They then follow it from step to step, as a training in float64 beside the
script's own, for as long as that stays cheap. Of each step only a few sums are kept.
"""

import time
from collections import defaultdict
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from twinrun.recording.recorder.fingerprints import is_dense, is_plain, sum_of_squares
from twinrun.recording.recorder.journal import Guard, Journal
from twinrun.recording.recorder.patches import Patches
from twinrun.recording.recorder.shadows import Shadows
from twinrun.recording.recorder.statements import Statements
from twinrun.recording.recorder.tags import Tags
from twinrun.recording.recorder.taping import TapeRequest, Taping
from twinrun.recording.recorder.tensor_log import TensorLog
from twinrun.recording.recorder.torch_compat import outside_transforms, unwrap, without_function_modes
from twinrun.recording.records import own_line
from twinrun.recording.tape import MOST_OPERATIONS, READ, READS, Entry, Role, Tape

# Shadows without a tape end after the step in which they pass one of these.
_MOST_SHADOWED_CALLS = 80_000
_MOST_SHADOWED_SECONDS = 15
_MOST_DENSE = 2**24  # values of a sparse result that is compared as a dense one


class TapeRecorder:
    def __init__(self, journal: Journal, request: TapeRequest) -> None:
        self.tape = Tape(sources=journal.locations.texts)
        self.shadows = Shadows()
        self.is_spent = False  # shadows without a tape have gone as far as they will
        self._journal = journal
        self._request = request
        self._step = request.step
        self._statements = Statements(self.tape, journal)
        self._log = TensorLog(self.tape, journal)
        self._log.maker_of = self._statements.maker_of
        self._taping = Taping(self._log, journal, request)
        self._guard = Guard(journal, "some values")
        self._window = ExitStack()
        self._unscaled: Tags[Tensor] = Tags()
        self._is_running = False
        self._sums: defaultdict[str, float] | None = None  # of the step under way, while shadows run without a tape
        self._deadline = 0.0

    @property
    def has_shadows(self) -> bool:
        return self._log.shadows is not None

    def start(self, patches: Patches) -> None:
        if self._step is None and self._request.shadows_from is None:
            return
        if self._step is not None and self._step < 1:  # the step was an earlier process's
            return

        @patches.around(nn.Module, "__init__")
        def note_location(make: Any, module: nn.Module, *args: Any, **kwargs: Any) -> None:
            make(module, *args, **kwargs)
            forward = getattr(type(module).forward, "__code__", None)
            if not (forward and self._journal.locations.of(forward)):  # the user's own module shows its own lines
                self._taping.module_locations.set(module, self._journal.here())

        if self._step is not None:
            self._run()
        elif self._request.shadows_from == 1:
            self._run_only_shadows()
        patches.add(lambda: self._pause, hidden_from_compiler=False)

    def mark(self, role: Role, tensors: Iterable[Tensor | None], anew: bool = False) -> None:
        """`anew`: they take the place of those that have this role so far."""
        if not self._is_running and self._sums is None:
            return
        with self._guard, outside_transforms():
            present = [unwrap(self._before_scaling(tensor)) for tensor in tensors if tensor is not None]
            if self._sums is not None:
                self._add_to_sums(role, present, anew)
            else:
                found = [self._log.find(tensor) for tensor in present]
                self.tape.marks[role] = found if anew else self.tape.marked(role) + found

    def note_scaled(self, product: Tensor, loss: Tensor) -> None:
        """A GradScaler has multiplied a loss. It is the loss itself that gets the mark."""
        if self._is_running or self._sums is not None:
            self._unscaled.set(product, loss)

    def note_data(self, leaves: Iterable[Tensor | None]) -> None:
        """These ask for a gradient, and yet are no weights: the points at which a slope is taken, say."""
        for tensor in leaves if self._is_running else ():
            if tensor is not None:
                self._log.take_for_data(unwrap(tensor))

    def add_result(self, tensor: Tensor, whole: bool = False) -> None:
        """`whole`: keep it whatever the limits, with all its numbers."""
        if self._sums is not None:
            with self._guard, outside_transforms():
                line = self.tape.sources.get(own_line(self._journal.here()), "")
                self._add_to_sums(line, [unwrap(tensor)])
                self._sums[READS + line] += 1
            return
        if not tensor.numel() or (not self._is_running and (self._step is not None or self._journal.step)):
            return
        if self._taping.is_full or (len(self.tape.marked("result")) >= MOST_OPERATIONS and not whole):
            self.tape.cut_short = True
            return
        with self._guard, outside_transforms():
            self._add_result(unwrap(tensor), whole)

    def note_read(self, tensor: Tensor) -> None:
        """Its numbers leave torch, and so their shadows, but are no result."""
        if self._is_running:
            with self._guard, outside_transforms():
                source = self._log.find(unwrap(tensor))
                self.tape.add(replace(self.tape[source], operation=READ, inputs=[source], serial=-1, weight=False))

    def end_step(self) -> None:
        """The journal has counted the step already."""
        coming = self._journal.step + 1
        if self._step is None:
            self.tape.entries = []
            self.tape.marks = {}
            if self._sums is not None:
                self._end_shadowed_step()
            elif coming == self._request.shadows_from:
                self._run_only_shadows()
        elif coming <= self._step + 1:
            self._pause()
            if coming <= self._step:
                self.tape.marks = {}
                self.tape.cut_short = False
            if self._step - 1 <= coming <= self._step:
                self._run()

    def finish(self) -> bool:
        """Save the tape, and return whether it holds the step that was asked for, or any result."""
        if self._sums is not None:  # what followed the last update
            self._end_shadowed_step()
        self._pause()
        has_step = bool(self.tape.entries) and (self._step is None or self._journal.step + 1 >= self._step)
        if is_wanted := has_step or bool(self.tape.shadow_sums):
            self.tape.save(self._journal.writer.path(""))
        return is_wanted

    def _before_scaling(self, tensor: Tensor) -> Tensor:
        loss = self._unscaled.get(tensor)
        return tensor if loss is None else loss

    def _add_result(self, tensor: Tensor, whole: bool) -> None:
        inputs = [self._log.find(tensor)] if self._is_running else []
        for part in _as_dense(tensor):
            entry = Entry(READ, inputs[:], [], "", self._journal.here(), rearranges=True)
            entry.site = self._journal.locations.site()
            entry.shadowing = "computed" if self.has_shadows else ""
            position = self.tape.add(self._log.describe(entry, part, whole))
            self.tape.marks.setdefault("result", []).append(position)

    def _add_to_sums(self, name: str, tensors: list[Tensor], anew: bool = False) -> None:
        assert self._sums is not None
        if anew:
            self._sums[name] = 0.0
        with without_function_modes():
            shadows = (self.shadows.of(tensor) for tensor in tensors if is_plain(tensor))
            if name == "loss":  # which accumulation cuts into parts
                self._sums[name] += sum(float(shadow.sum().real) for shadow in shadows)
            else:
                self._sums[name] += sum_of_squares(shadows)()

    def _end_shadowed_step(self) -> None:
        assert self._sums is not None
        if not self.shadows.is_out_of_memory:
            self.tape.shadow_sums.append(dict(self._sums))
        self._sums.clear()
        is_costly = self._taping.calls > _MOST_SHADOWED_CALLS or time.monotonic() > self._deadline
        if is_costly or self.shadows.is_out_of_memory:
            self._pause()
            self.is_spent = True

    def _run(self) -> None:
        coming = self._journal.step + 1
        self._is_running = True
        self.tape.last_step = len(self.tape.entries)
        if coming == self._request.shadows_from:
            self._log.shadows = self.shadows
        self._window.enter_context(self._statements.running())
        self._window.enter_context(self._taping.running(unfused=self._request.unfused and coming == self._step))

    def _run_only_shadows(self) -> None:
        self._log.shadows = self.shadows
        self._sums = defaultdict(float)
        self._deadline = time.monotonic() + _MOST_SHADOWED_SECONDS
        self._window.enter_context(self._taping.running(only_shadows=True))

    def _pause(self) -> None:
        if self._is_running:
            self.tape.has_shadows = self.has_shadows and not self.shadows.is_out_of_memory
        self._is_running = False
        self._sums = None
        self._log.shadows = None
        self._window.close()


def _as_dense(tensor: Tensor) -> list[Tensor]:
    """Return a result as plain tensors in which each number has its place. A large sparse one takes two."""
    if not is_plain(tensor) and not tensor.is_nested and not tensor.is_meta:
        return [torch.empty(tensor.shape, dtype=tensor.dtype, device=tensor.device).copy_(tensor.detach())]
    if tensor.is_quantized:
        return [tensor.dequantize()]
    if tensor.is_nested:
        return list(tensor.detach().unbind())
    if is_dense(tensor) or tensor.is_meta:
        return [tensor]
    if tensor.is_mkldnn or tensor.numel() <= _MOST_DENSE:
        return [tensor.detach().to_dense()]
    entries = tensor.detach().to_sparse_coo().coalesce()
    return [entries.indices(), entries.values()]
