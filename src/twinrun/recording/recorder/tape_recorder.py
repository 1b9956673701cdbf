"""Decide which stretches of a run go on its tape, and mark the values that the diagnosis starts from.

A rerun for step k tapes the set-up with the first step, and then steps k - 1 and k. A run that is not asked for a tape
keeps only its results, in case it never trains.
"""

from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from typing import Any

from torch import Tensor, nn

from twinrun.recording.recorder.journal import Guard, Journal
from twinrun.recording.recorder.patches import Patches
from twinrun.recording.recorder.statements import Statements
from twinrun.recording.recorder.taping import Taping, TensorLog
from twinrun.recording.recorder.torch_compat import outside_transforms, unwrap
from twinrun.recording.tape import MOST_OPERATIONS, Array, Entry, Role, Tape


class TapeRecorder:
    def __init__(
        self,
        journal: Journal,
        step: int | None,
        transplants: Mapping[int, Array] | None = None,
        on_result: Callable[[int], None] = lambda serial: None,
    ) -> None:
        self.tape, self._journal, self._step = Tape(sources=journal.locations.texts), journal, step
        self._log, self._statements = TensorLog(self.tape, journal), Statements(self.tape, journal)
        self._log.maker_of = self._statements.maker_of
        self._taping = Taping(self._log, journal, transplants or {}, on_result)
        self._guard, self._window, self._is_running = Guard(journal, "some values"), ExitStack(), False

    def start(self, patches: Patches) -> None:
        if self._step is None or self._step < 1:  # the step was an earlier process's
            return

        @patches.around(nn.Module, "__init__")
        def note_location(make: Any, module: nn.Module, *args: Any, **kwargs: Any) -> None:
            make(module, *args, **kwargs)
            forward = getattr(type(module).forward, "__code__", None)
            if not (forward and self._journal.locations.of(forward)):  # the user's own module shows its own lines
                self._taping.module_locations.set(module, self._journal.here())

        self._run()
        patches.add(lambda: self._pause, hidden_from_compiler=False)

    def mark(self, role: Role, tensors: Iterable[Tensor | None], anew: bool = False) -> None:
        """`anew`: they take the place of those that have this role so far."""
        if self._is_running:
            with self._guard, outside_transforms():
                found = [self._log.find(unwrap(tensor)) for tensor in tensors if tensor is not None]
                self.tape.marks[role] = found if anew else self.tape.marked(role) + found

    def note_data(self, leaves: Iterable[Tensor | None]) -> None:
        """These ask for a gradient, and yet are no weights: the points at which a slope is taken, say."""
        for tensor in leaves if self._is_running else ():
            if tensor is not None:
                self._log.take_for_data(unwrap(tensor))

    def add_result(self, tensor: Tensor) -> None:
        if not tensor.numel() or (not self._is_running and (self._step is not None or self._journal.step)):
            return
        if len(self.tape.marked("result")) >= MOST_OPERATIONS:
            self.tape.cut_short = True
        elif not self._taping.is_full:
            with self._guard, outside_transforms():
                inputs = [self._log.find(unwrap(tensor))] if self._is_running else []
                entry = Entry("read", inputs, [], "", self._journal.here(), rearranges=True)
                entry.site = self._journal.locations.site()
                position = self.tape.add(self._log.describe(entry, unwrap(tensor)))
                self.tape.marks.setdefault("result", []).append(position)

    def end_step(self) -> None:
        """The journal has counted the step already."""
        coming = self._journal.step + 1
        if self._step is None:
            self.tape.entries, self.tape.marks = [], {}
        elif coming <= self._step + 1:
            self._pause()
            if coming <= self._step:
                self.tape.marks, self.tape.cut_short = {}, False
            if self._step - 1 <= coming <= self._step:
                self._run()

    def finish(self) -> bool:
        """Save the tape, and return whether it holds the step that was asked for, or any result."""
        self._pause()
        if is_wanted := bool(self.tape.entries) and (self._step is None or self._journal.step + 1 >= self._step):
            self.tape.save(self._journal.writer.path(""))
        return is_wanted

    def _run(self) -> None:
        self._is_running, self.tape.last_step = True, len(self.tape.entries)
        self._window.enter_context(self._statements.running())
        self._window.enter_context(self._taping.running(unfused=self._journal.step + 1 == self._step))

    def _pause(self) -> None:
        self._is_running = False
        self._window.close()
