"""Decide which stretches of a run go on its tape, and mark the values that the diagnosis starts from.

| The request has | What is kept |
| --- | --- |
| A step k | The set-up with the first step, and then steps k - 1 and k. Shadows begin with step k |
| A window | What lies between two moments of a script that never trains. The second is its only result |
| Shadows alone | A few sums of each step |
| Nothing | The results, in case the script never trains |
"""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from typing import Any

from torch import Tensor

from twinrun.recording.recorder.arrays import Arrays
from twinrun.recording.recorder.fingerprints import is_plain
from twinrun.recording.recorder.journal import Guard, Journal
from twinrun.recording.recorder.kernels import Kernel
from twinrun.recording.recorder.last_writes import LastWrites
from twinrun.recording.recorder.moments import Moments, OperationCount
from twinrun.recording.recorder.patches import Patches
from twinrun.recording.recorder.placement import Placement
from twinrun.recording.recorder.results import Results
from twinrun.recording.recorder.shadow_sums import ShadowSums
from twinrun.recording.recorder.shadows import Shadows
from twinrun.recording.recorder.statements import Statements
from twinrun.recording.recorder.tags import Tags
from twinrun.recording.recorder.taping import TapeRequest, Taping
from twinrun.recording.recorder.tensor_log import TensorLog
from twinrun.recording.recorder.torch_compat import outside_transforms, unobserved, unwrap, without_function_modes
from twinrun.recording.records import own_line
from twinrun.recording.tape import MOST_OPERATIONS, READ, Role, Tape

_TRITON = "triton.runtime.jit"


class TapeRecorder:
    def __init__(self, journal: Journal, request: TapeRequest) -> None:
        self.tape = Tape(sources=journal.locations.texts)
        self.shadows = Shadows()
        self.is_spent = False  # shadows without a tape have gone as far as they will
        self._journal = journal
        self._request = request
        self._step = request.step
        self._log = TensorLog(self.tape, journal)
        self._placement = Placement(self.tape, journal)
        self._taping = Taping(self._log, self._placement, journal, request)
        self._statements = Statements(self.tape, journal, self._taping.note_hidden_writes)
        self._log.maker_of = self._statements.maker_of
        self._log.name_of = self._statements.name_of
        self._results = Results(self._log, journal)
        self._moments = Moments(self.tape, journal, self._on_moment) if request.notes_moments else None
        self._guard = Guard(journal, "some values")
        self._stretch = ExitStack()
        self._unscaled: Tags[Tensor] = Tags()
        self._is_running = False
        self._count: OperationCount | None = None  # while a run that notes its moments might still fit on a tape
        self._sums: ShadowSums | None = None  # while shadows run without a tape

    @property
    def has_shadows(self) -> bool:
        return self._log.shadows is not None

    def start(self, patches: Patches) -> None:
        if self._moments:
            self._moments.watch(patches)
        if self._step is None and self._request.shadows_from is None:
            if self._moments:
                self._count = self._stretch.enter_context(OperationCount())
            return
        if self._step is not None and self._step < 1:  # the step was an earlier process's
            return
        self._placement.watch(patches)
        patches.after_import(_TRITON, lambda: self._watch_triton(patches))
        if self._step is None and self._request.shadows_from == 1:
            self._run_only_shadows()
        elif self._step is not None and not (self._request.window and self._request.window[0]):
            self._run()
        patches.add(lambda: self._pause, hidden_from_compiler=False)

    def adopt(self, arrays: Arrays) -> None:
        """Share the tape with the results that are not torch's. Those so far go first."""
        self.tape.entries += arrays.tape.entries
        self.tape.marks |= arrays.tape.marks
        arrays.tape = self.tape
        arrays.maker_of = self._statements.maker_of
        arrays.source_of = self._statements.source_of

    @contextmanager
    def suspended(self) -> Iterator[None]:
        was_running = self._is_running
        start = self.tape.last_step
        self._pause()
        try:
            yield
        finally:
            if was_running:
                self._run()
                self.tape.last_step = start

    def mark(self, role: Role, tensors: Iterable[Tensor | None], anew: bool = False) -> None:
        """`anew`: they take the place of those that have this role so far."""
        if not (self._is_running or self._sums):
            return
        with self._guard, outside_transforms():
            present = [unwrap(self._before_scaling(tensor)) for tensor in tensors if tensor is not None]
            if self._sums:
                self._sums.add(role, present, anew)
            else:
                found = [self._log.find(tensor) for tensor in present]
                self.tape.marks[role] = found if anew else self.tape.marked(role) + found

    def note_scaled(self, product: Tensor, loss: Tensor) -> None:
        """A GradScaler has multiplied a loss. It is the loss itself that gets the mark."""
        if self._is_running or self._sums:
            self._unscaled.set(product, loss)

    def note_data(self, leaves: Iterable[Tensor | None]) -> None:
        """These ask for a gradient, and yet are no weights: the points at which a slope is taken, say."""
        for tensor in leaves if self._is_running else ():
            if tensor is not None:
                self._log.take_for_data(unwrap(tensor))

    def add_result(self, tensor: Tensor, whole: bool = False) -> None:
        """`whole`: keep it whatever the limits, with all its numbers."""
        is_plain_start = self._step is None and not self._journal.step
        with self._guard, outside_transforms(), unobserved() if is_plain(tensor) else nullcontext():
            if self._sums:
                self._sums.add_result(self.tape.sources.get(own_line(self._journal.here()), ""), unwrap(tensor))
            elif self._taping.is_full:
                self.tape.cut_short = True
            elif tensor.numel() and (self._is_running or is_plain_start) and not self._request.window:
                self._results.add(unwrap(tensor), self._is_running, whole)
        if self._moments:
            self._moments.note(tensor)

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
            if self._sums:
                self._end_shadowed_step(self._sums)
            elif coming == self._request.shadows_from:
                self._run_only_shadows()
        elif coming <= self._step + 1:
            self._pause()
            if coming <= self._step:
                self.tape.marks = {}
                self.tape.cut_short = False
            if self._step - 1 <= coming <= self._step:
                self._run()
            elif coming < self._step and self._request.watches_writes:
                self._stretch.enter_context(LastWrites(self._log, self._journal))

    def finish(self) -> bool:
        """Save the tape, and return whether it holds the step that was asked for, or any result."""
        if self._sums:  # what followed the last update
            self._end_shadowed_step(self._sums)
        self._pause()
        if not self._journal.step:
            self._results.finish()
        has_step = bool(self.tape.entries) and (self._step is None or self._journal.step + 1 >= self._step)
        if is_wanted := has_step or bool(self.tape.shadow_sums):
            self.tape.save(self._journal.writer.path(""))
        return is_wanted

    def _watch_triton(self, patches: Patches) -> None:
        """A real launch goes past torch altogether."""

        @patches.around(sys.modules[_TRITON].KernelInterface, "__getitem__")
        def on_grid(prepare: Any, launchable: Any, grid: Any) -> Callable[..., Any]:
            launch = prepare(launchable, grid)

            def taped(*args: Any, **kwargs: Any) -> Any:
                if self._journal.at_work or not (self._is_running or self._sums):
                    return launch(*args, **kwargs)
                return self._taping.call_kernel(Kernel.of_triton(launchable), launch, args, kwargs)

            return taped

    def _on_moment(self, tensor: Tensor) -> None:
        first, last = self._request.window or (None, None)
        if len(self.tape.moments) == first:
            self._run()
        elif len(self.tape.moments) == last:
            with self._guard, outside_transforms(), without_function_modes():
                self._results.add(unwrap(tensor), self._is_running)
            self._request.on_window_end()
        elif self._is_running and self._taping.is_full:  # the rest of the run is quicker without it
            self.tape.cut_short = True
            self._pause()
        elif self._count and self._count.count > MOST_OPERATIONS:
            self.tape.outruns_a_tape = True
            self._count = None
            self._stretch.close()

    def _before_scaling(self, tensor: Tensor) -> Tensor:
        loss = self._unscaled.get(tensor)
        return tensor if loss is None else loss

    def _end_shadowed_step(self, sums: ShadowSums) -> None:
        sums.end_step()
        if sums.is_spent(self._taping.calls):
            self._pause()
            self.is_spent = True

    def _run(self) -> None:
        coming = self._journal.step + 1
        self._is_running = True
        self.tape.last_step = len(self.tape.entries)
        if coming == self._request.shadows_from:
            self._log.shadows = self.shadows
        self._stretch.enter_context(self._statements.running())
        self._stretch.enter_context(self._taping.running(unfused=self._request.unfused and coming == self._step))

    def _run_only_shadows(self) -> None:
        self._log.shadows = self.shadows
        self._sums = ShadowSums(self.tape, self.shadows)
        self._stretch.enter_context(self._taping.running(only_shadows=True))

    def _pause(self) -> None:
        if self._is_running:
            self.tape.has_shadows = self.has_shadows and not self.shadows.is_out_of_memory
        self._is_running = False
        self._sums = None
        self._log.shadows = None
        self._stretch.close()
