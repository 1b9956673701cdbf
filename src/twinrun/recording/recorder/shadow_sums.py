"""Follow a run with shadows and no tape: a training in float64 beside the script's own, while that stays cheap."""

import time
from collections import defaultdict

from torch import Tensor

from twinrun.recording.recorder.fingerprints import is_plain, sum_of_squares
from twinrun.recording.recorder.shadows import Shadows
from twinrun.recording.recorder.torch_compat import without_function_modes
from twinrun.recording.tape import READS, Tape

# The shadows end after the step in which they pass one of these.
_MOST_CALLS = 80_000
_MOST_SECONDS = 15


class ShadowSums:
    """Of each step only a few sums are kept: by role, and by the text of each line that gives out a result."""

    def __init__(self, tape: Tape, shadows: Shadows) -> None:
        self._tape = tape
        self._shadows = shadows
        self._sums: defaultdict[str, float] = defaultdict(float)
        self._deadline = time.monotonic() + _MOST_SECONDS

    def add(self, name: str, tensors: list[Tensor], anew: bool = False) -> None:
        if anew:
            self._sums[name] = 0.0
        with without_function_modes():
            shadows = (self._shadows.of(tensor) for tensor in tensors if is_plain(tensor))
            if name == "loss":  # which accumulation cuts into parts
                self._sums[name] += sum(float(shadow.sum().real) for shadow in shadows)
            else:
                self._sums[name] += sum_of_squares(shadows)()

    def add_result(self, line: str, tensor: Tensor) -> None:
        self.add(line, [tensor])
        self._sums[READS + line] += 1

    def end_step(self) -> None:
        if not self._shadows.is_out_of_memory:
            self._tape.shadow_sums.append(dict(self._sums))
        self._sums.clear()

    def is_spent(self, calls: int) -> bool:
        return calls > _MOST_CALLS or time.monotonic() > self._deadline or self._shadows.is_out_of_memory
