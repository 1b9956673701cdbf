"""Whether the probes are watching. They step aside for code that need not be seen, and for the recorder's own."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from torch.overrides import TorchFunctionMode

from twinrun.recording.recorder.torch_compat import pop_mode, push_mode
from twinrun.recording.records import Draw

Suspension = tuple[bool, bool]


class ProbeSwitch(threading.local):
    """It is on only in the thread that began the recording, as a function mode is."""

    on = False
    fetching = False  # a DataLoader is making a batch
    shuffle: Draw | None = None  # and has made this draw for it
    mode: TorchFunctionMode | None = None

    def suspend(self) -> Suspension:
        """Step out of torch's way, at no cost per call. Pass the result to `resume`."""
        was_on, self.on = self.on, False
        return was_on, was_on and self.mode is not None and pop_mode(self.mode)

    def resume(self, suspension: Suspension) -> None:
        was_on, popped = suspension
        if self.mode is not None:  # else the recording has ended meanwhile
            self.on = was_on
            if popped:
                push_mode(self.mode)

    @contextmanager
    def shut(self) -> Iterator[None]:
        """The same as a block, for where a microsecond does not count."""
        suspension = self.suspend()
        try:
            yield
        finally:
            self.resume(suspension)
