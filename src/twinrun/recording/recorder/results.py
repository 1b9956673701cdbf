"""Keep the tensors that leave torch. However many there are, each one's numbers count."""

from collections import defaultdict

import torch
from torch import Tensor

from twinrun.recording.recorder.fingerprints import is_dense, is_plain
from twinrun.recording.recorder.journal import Journal
from twinrun.recording.recorder.tensor_log import TensorLog
from twinrun.recording.tape import MOST_OPERATIONS, READ, Entry

_MOST_DENSE = 2**24  # values of a sparse result that is compared as a dense one
_MOST_JOINED = 1024  # results
_LARGE = 2**12  # values of a result that is never joined with others
Call = tuple[str, int]  # a location, and a site within it


class Results:
    """The first have an entry each. Later ones from the same call are joined end to end, many to an entry."""

    def __init__(self, log: TensorLog, journal: Journal) -> None:
        self._log = log
        self._tape = log.tape
        self._journal = journal
        self._waiting: defaultdict[tuple[Call, torch.dtype, torch.device], list[Tensor]] = defaultdict(list)

    def add(self, tensor: Tensor, is_taped: bool, whole: bool = False) -> None:
        """`whole`: give it an entry of its own with all its numbers, whatever the limits."""
        call = self._journal.here(), self._journal.locations.site()
        inputs = [self._log.find(tensor)] if is_taped else []
        for part in _as_dense(tensor):
            if whole or len(self._tape.marked("result")) < MOST_OPERATIONS or part.numel() > _LARGE:
                self._add_entry(part, call, inputs, whole)
                continue
            waiting = self._waiting[call, part.dtype, part.device]
            waiting.append(part.detach().flatten().clone())
            if len(waiting) == _MOST_JOINED:
                self._add_joined(waiting, call)

    def finish(self) -> None:
        for (call, *_), waiting in self._waiting.items():
            self._add_joined(waiting, call)

    def _add_joined(self, waiting: list[Tensor], call: Call) -> None:
        if waiting:
            self._add_entry(torch.cat(waiting), call, inputs=[], whole=False)
            waiting.clear()

    def _add_entry(self, tensor: Tensor, call: Call, inputs: list[int], whole: bool) -> None:
        entry = Entry(READ, inputs[:], [], "", location=call[0], site=call[1], rearranges=True)
        entry.shadowing = "computed" if self._log.shadows else ""
        position = self._tape.add(self._log.describe(entry, tensor, whole))
        self._tape.marks.setdefault("result", []).append(position)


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
