"""Cut a script that never trains into moments: each return from a model, and each result.

They are to such a script what steps are to a training. A few sums of each show where two runs part, so that only that
stretch need go on a tape.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from torch import Tensor, nn
from torch.nn.modules import module as torch_module

from twinrun.recording.recorder.fingerprints import as_array, has_values, is_dense, is_plain
from twinrun.recording.recorder.graph import tensors_in
from twinrun.recording.recorder.journal import Guard, Journal
from twinrun.recording.recorder.patches import Patches
from twinrun.recording.recorder.torch_compat import DispatchMode, unobserved
from twinrun.recording.tape import PIECE, Array, Entry, Moment, Tape


class Moments:
    """`on_moment` is called with the tensor of each, once that is counted in the tape's moments."""

    def __init__(self, tape: Tape, journal: Journal, on_moment: Callable[[Tensor], None]) -> None:
        self._tape = tape
        self._journal = journal
        self._on_moment = on_moment
        self._guard = Guard(journal, "some calls of models")
        self._depth = 0  # of the modules that are running

    def watch(self, patches: Patches) -> None:
        patches.hook(torch_module.register_module_forward_pre_hook, self._enter)
        patches.add(lambda: torch_module.register_module_forward_hook(self._leave, always_call=True).remove)

    def note(self, tensor: Tensor) -> None:
        count = len(self._tape.moments)
        with self._guard, unobserved():
            if is_dense(tensor) and is_plain(tensor) and has_values(tensor) and tensor.numel():
                self._tape.moments.append(self._describe(tensor))
        if len(self._tape.moments) > count:
            self._on_moment(tensor)

    def _describe(self, tensor: Tensor) -> Moment:
        values = as_array(tensor)
        last_row = values[(-1,) * (values.ndim - 1)]
        whole, row = (_measured(np.abs(own) if np.iscomplexobj(own) else own) for own in (values, last_row))
        return Moment(
            series=f"{self._journal.here()}@{self._journal.locations.site()}",
            dtype=str(tensor.dtype).removeprefix("torch."),
            size=values.size,
            length=whole.length,
            projection=whole.projection or 0.0,
            last_row=row.length,
        )

    def _enter(self, module: nn.Module, args: Any) -> None:
        self._depth += 1

    def _leave(self, module: nn.Module, args: Any, output: Any) -> None:
        self._depth -= 1
        if not self._depth and (tensors := tensors_in([output])):
            self.note(tensors[0])


class OperationCount(DispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.count = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.count += 1
        return func(*args, **(kwargs or {}))


def _measured(values: Array) -> Entry:
    flat = np.ravel(values)
    entry = Entry("", [], [], "", "")
    entry.measure((flat[start : start + PIECE] for start in range(0, flat.size, PIECE)), projected=True)
    return entry
