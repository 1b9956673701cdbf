"""Find the entry on a tape that holds a tensor's present value, and make new ones."""

import math
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from twinrun.recording.recorder.fingerprints import as_array, has_values, is_dense, is_plain, pieces
from twinrun.recording.recorder.graph import address, is_weight
from twinrun.recording.recorder.journal import Journal
from twinrun.recording.recorder.shadows import Shadows
from twinrun.recording.recorder.tags import Tags
from twinrun.recording.recorder.torch_compat import without_function_modes
from twinrun.recording.tape import MASKED, PIECE, SAMPLE, Array, Entry, Tape, sample_places

_MOST_BYTES = 2**27  # of a step's tensors that are kept whole. Each may take a sixteenth of what is left
_DETACHED = "detach"  # its result is the same view as its input, and must not be taken for it
_MOST_WRITES = 1000  # that are remembered for one storage


@dataclass
class _Memory:
    """What the tape knows of one storage, which all views of a tensor share."""

    views: dict[object, int] = field(default_factory=dict)  # the entry for each view that has not been written since
    writes: list[int] = field(default_factory=list)  # the entries that filled it
    is_data: bool = False  # and no weight, even if it has a gradient
    is_unset: bool = False  # it was made by `empty`, and nothing on the tape has written to it
    last_write: tuple[str, int] | None = None  # its location and step, if that was watched while the tape paused


class TensorLog:
    def __init__(self, tape: Tape, journal: Journal) -> None:
        self.tape = tape
        self.shadows: Shadows | None = None
        self.maker_of: Callable[[Entry], list[int]] = lambda entry: []  # for a tensor that was made outside torch
        self.name_of: Callable[[Tensor], str] = lambda tensor: ""
        self._journal = journal
        self._memories: Tags[_Memory] = Tags()
        self._room = _MOST_BYTES
        self._trusted_from = 0

    def after_pause(self) -> None:
        """Tensors may have changed unseen, so an earlier entry must be checked before it is used again."""
        self._trusted_from = len(self.tape.entries)
        self._room = _MOST_BYTES

    def find(self, tensor: Tensor) -> int:
        memory = self._memory(tensor)
        if self.shadows and self.shadows.is_newly_overwritten(tensor):
            memory.views.clear()
            memory.writes.clear()
        view = _view(tensor)
        if not tensor.requires_grad and (_DETACHED, view) in memory.views:
            view = (_DETACHED, view)
        known = memory.views.get(view)
        if known is None or known < self._trusted_from:
            known = memory.views[view] = self.tape.add(self._found(tensor, memory, known))
            memory.writes = memory.writes or [known]
        self.tape[known].weight |= is_weight(tensor) and not memory.is_data
        return known

    def note_unset(self, tensor: Tensor) -> None:
        self._memory(tensor).is_unset = True

    def is_unset(self, tensor: Tensor) -> bool:
        return self._memory(tensor).is_unset

    def note_write(self, tensor: Tensor) -> None:
        self._memory(tensor).last_write = self._journal.here(), self._journal.step + 1

    def take_for_data(self, tensor: Tensor) -> None:
        memory = self._memory(tensor)
        memory.is_data = True
        for position in (*memory.writes, *memory.views.values()):
            self.tape[position].weight = False

    def add(self, entry: Entry, tensor: Tensor, viewed: Tensor | None = None, whole: bool = False) -> None:
        """`viewed` is the operand of which the tensor is a view, if it is one."""
        memory = self._memory(tensor)
        is_view = viewed is not None
        if viewed is not None and not whole and _has_same_order(tensor, viewed):
            position = self.tape.add(_as_reshaped(entry, tensor, self.tape[entry.inputs[0]]))
        elif viewed is not None and not (whole or self._has_room_for(tensor)) and _is_transposed(tensor, viewed):
            position = self.tape.add(self._as_transposed(entry, tensor, self.tape[entry.inputs[0]]))
        else:
            position = self.tape.add(self.describe(entry, tensor, whole))
        if not is_view:
            fills_it = is_dense(tensor) and tensor.nbytes >= tensor.untyped_storage().nbytes()
            memory.is_unset = False
            memory.last_write = None
            memory.views = {}
            memory.writes = [position] if fills_it else [*memory.writes[-_MOST_WRITES:], position]
        memory.views[(_DETACHED, _view(tensor)) if entry.operation == _DETACHED else _view(tensor)] = position

    def describe(self, entry: Entry, tensor: Tensor, whole: bool = False) -> Entry:
        """Fill in an entry's shape, type, numbers and shadow. With `whole`, keep all its numbers, however many."""
        entry.dtype = str(tensor.dtype).removeprefix("torch.")
        entry.shape = [] if tensor.is_nested else list(tensor.shape)
        if tensor.is_complex():
            entry.shape.append(2)
        if not (is_plain(tensor) and has_values(tensor)):
            return entry
        whole = is_dense(tensor) and (whole or self._has_room_for(tensor))
        _measure(entry, tensor, whole)
        if self.shadows and not self.shadows.is_own_shadow(tensor):
            shadow = self.shadows.of(tensor)
            entry.shadow = Entry("", [], entry.shape, "", "")
            _measure(entry.shadow, shadow, whole)
            entry.error = _error(entry, tensor, shadow)
        for own in filter(None, (entry, entry.shadow)):
            if own.values is not None:
                self._room -= own.values.nbytes
        return entry

    def _has_room_for(self, tensor: Tensor) -> bool:
        return tensor.numel() <= SAMPLE or 16 * tensor.nbytes <= self._room

    def _as_transposed(self, entry: Entry, view: Tensor, source: Entry) -> Entry:
        """Reading a large view in its own order would copy it. It has its source's sums, and needs only a sample."""
        entry = _as_reshaped(entry, view, source)
        _resample(entry, view)
        if entry.shadow and self.shadows:
            _resample(entry.shadow, self.shadows.of(view))
        return entry

    def _found(self, tensor: Tensor, memory: _Memory, earlier: int | None) -> Entry:
        """Make the entry of a tensor that no operation on the tape has given in this form, or not since a pause."""
        entry = self.describe(Entry("", [], [], "", self._journal.here()), tensor)
        if earlier is None:
            entry.inputs = memory.writes[:] or self.maker_of(entry)
            entry.rearranges |= [self.tape[write].checksum for write in memory.writes] == [entry.checksum]
        elif self.tape[earlier].checksum == entry.checksum:
            entry.inputs = [earlier]
            entry.rearranges = True
        if earlier is None and entry.inputs and self.tape[entry.inputs[-1]].phase == "backward":
            entry.phase = "backward"  # a gradient that was written piece by piece
        if not entry.inputs or entry.inputs[-1] < self._trusted_from:
            with without_function_modes():
                entry.name = self.name_of(tensor)
        if memory.last_write and not entry.rearranges:
            entry.inputs = []
            entry.location, entry.written_in = memory.last_write
        if self.shadows:
            is_pieced_together = bool(memory.writes) and min(memory.writes) >= self._trusted_from
            entry.shadowing = "computed" if is_pieced_together else self.shadows.origin_of(tensor)
        return entry

    def _memory(self, tensor: Tensor) -> _Memory:
        owner = tensor.untyped_storage() if is_dense(tensor) else tensor
        if (memory := self._memories.get(owner)) is None:
            self._memories.set(owner, memory := _Memory())
        return memory


def _has_same_order(view: Tensor, viewed: Tensor) -> bool:
    """Whether a view has all of a tensor's numbers, and in their order."""
    if not (address(view) and address(viewed)) or view.is_complex() or view.dtype != viewed.dtype:
        return False
    is_same_stretch = view.data_ptr() == viewed.data_ptr() and view.numel() == viewed.numel()
    return is_same_stretch and view.is_contiguous() and viewed.is_contiguous() and view.is_neg() == viewed.is_neg()


def _is_transposed(view: Tensor, viewed: Tensor) -> bool:
    """Whether a view has all of a contiguous tensor's numbers, with its axes in another order."""
    if not (address(view) and address(viewed)) or view.is_contiguous():
        return False
    strides = view.stride()
    by_stride = sorted(range(view.ndim), key=lambda axis: -strides[axis])
    return _has_same_order(view.permute(by_stride), viewed)


def _as_reshaped(entry: Entry, view: Tensor, source: Entry) -> Entry:
    entry.dtype = source.dtype
    entry.shape = list(view.shape)
    entry.take_numbers(source)
    entry.shadow = source.shadow and replace(source.shadow, shape=entry.shape)
    entry.error = source.error
    return entry


def _measure(entry: Entry, tensor: Tensor, whole: bool) -> None:
    if whole:
        entry.values = _flat(tensor)
        entry.measure(entry.values[start : start + PIECE] for start in range(0, entry.size, PIECE))
        return
    entry.measure(map(as_array, pieces([tensor])), projected=True)
    if is_dense(tensor) and not tensor.is_complex():
        entry.values = _sample(tensor)


def _resample(entry: Entry, tensor: Tensor) -> None:
    entry.values = _sample(tensor)
    entry.checksum = zlib.crc32(entry.values.tobytes(), entry.checksum)
    entry.projection = None


def _sample(tensor: Tensor) -> Array:
    places = torch.from_numpy(sample_places(tensor.numel())).to(tensor.device)
    return _flat(tensor.take(places))


def _error(entry: Entry, tensor: Tensor, shadow: Tensor) -> float:
    """Masked values are left out, as the sums leave them out. An overflow in one of the two is an infinite error."""
    assert entry.shadow
    squares = 0.0
    if entry.is_whole and entry.shadow.is_whole and entry.is_ordinary and entry.shadow.is_ordinary:
        differences = np.subtract(entry.values, entry.shadow.values, dtype=np.float64)  # type: ignore[arg-type]
        return math.sqrt(np.einsum("i,i->", differences, differences)) / (max(entry.length, entry.shadow.length) or 1)
    for own, exact in zip(pieces([tensor]), pieces([shadow]), strict=True):
        own, exact = own.double(), exact.double()
        apart = own - exact
        if not entry.shadow.is_ordinary:
            apart = torch.where((exact > MASKED) & exact.isfinite(), apart, 0)
        squares += float(apart @ apart)
    if not math.isfinite(squares):
        return math.inf
    return math.sqrt(squares) / (max(entry.length, entry.shadow.length) or 1)


def _view(tensor: Tensor) -> object:
    return (tensor.storage_offset(), tensor.shape, tensor.stride(), tensor.dtype) if is_dense(tensor) else None


def _flat(tensor: Tensor) -> Array:
    values = as_array(tensor).ravel()
    return values.view(values.real.dtype)
