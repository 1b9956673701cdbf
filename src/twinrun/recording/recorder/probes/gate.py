"""Whether the probes are watching. They step aside for code that need not be seen, and for the recorder's own."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from torch.overrides import TorchFunctionMode

from twinrun.recording.recorder.torch_compat import pop_mode, push_mode
from twinrun.recording.records import Draw

Suspension = tuple[bool, bool]


class Gate(threading.local):
    """It is open only in the thread that began the recording, as a function mode is."""

    open = False
    fetching = False  # a DataLoader is making a batch
    shuffle: Draw | None = None  # and has made this draw for it
    mode: TorchFunctionMode | None = None

    def suspend(self) -> Suspension:
        """Step out of torch's way, at no cost per call. Pass the result to `resume`."""
        was_open, self.open = self.open, False
        return was_open, was_open and self.mode is not None and pop_mode(self.mode)

    def resume(self, suspension: Suspension) -> None:
        was_open, popped = suspension
        if self.mode is not None:  # else the recording has ended meanwhile
            self.open = was_open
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
