"""Note which line last wrote each tensor, in the steps that are not on the tape."""

from typing import Any

from twinrun.recording.recorder import torch_compat as compat
from twinrun.recording.recorder.fingerprints import is_plain
from twinrun.recording.recorder.graph import tensors_in
from twinrun.recording.recorder.journal import Guard, Journal
from twinrun.recording.recorder.tensor_log import TensorLog


class LastWrites(compat.DispatchMode):
    def __init__(self, log: TensorLog, journal: Journal) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._log = log
        self._journal = journal
        self._guard = Guard(journal, "some writes")

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if not (self._journal.at_work or compat.is_higher_order(func) or func.is_view):
            with self._guard, compat.without_function_modes():
                # An operation in place returns what it has written, or else takes that first.
                for tensor in filter(is_plain, tensors_in([args[:1] if result is None else result])):
                    self._log.note_write(tensor)
        return result
