"""Keep a float64 shadow of each value: what it would be if nothing were rounded.

Rounding hides faults. In bfloat16, two spellings of one formula lie further apart than many a wrong formula does, so no
limit on size can tell them apart. Here each operation runs twice: as the script asks, and in float64 on the shadows of
its operands. Two programs that do the same mathematics then have the same shadows, to about 14 digits, and a value's
distance from its own shadow is its rounding error.

These hold throughout:

1. The script sees only its own values, so its types, branches and random numbers stay as they are.
2. A shadow belongs to a storage, as one flat tensor, and goes when that does. So views and aliases need no work.
3. A storage without a shadow is its own. That holds for all that is older than the shadows, so weights that are only
   read take no room.
4. Whole numbers have shadows too, as an argmax or a mask that rounding has tipped must not tip the shadows.
5. A shadow is never stale. A kernel or NumPy may write where torch does not see it, so each shadow keeps a sample of
   its storage's bytes as a witness, and is dropped when that has changed.
6. What cannot be shadowed is taken as computed, and said to be. That lets rounding back in.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from twinrun.errors import shortage
from twinrun.recording.recorder import widening
from twinrun.recording.recorder.fingerprints import is_dense, is_plain
from twinrun.recording.recorder.graph import tensors_in
from twinrun.recording.recorder.tags import Tags
from twinrun.recording.recorder.torch_compat import Schema
from twinrun.recording.recorder.widening import Arguments, wide
from twinrun.recording.tape import Shadowing

_WITNESS_BYTES = 4096


@dataclass
class _Shadow:
    witness: Tensor
    dtype: torch.dtype  # of the storage's own values. Under any other type, its bytes are taken as they are
    flat: Tensor | None  # None as long as the storage is its own shadow


class Shadows:
    def __init__(self) -> None:
        self._shadows: Tags[_Shadow] = Tags()
        self._overwritten: Tags[bool] = Tags()
        self.is_out_of_memory = False  # then all shadows are gone, and no more are made

    def of(self, tensor: Tensor) -> Tensor:
        """Return a tensor's shadow. It may share its memory with the stored one."""
        if (flat := self._flat(tensor)) is None:
            return tensor.detach().to(wide(tensor.dtype))
        return _view_like(flat, tensor).to(wide(tensor.dtype))

    def is_own_shadow(self, tensor: Tensor) -> bool:
        return self._flat(tensor) is None

    def origin_of(self, tensor: Tensor) -> Shadowing:
        """Say how a tensor came by its shadow, where no call is known to have made it."""
        if self._current(tensor):
            return "computed"
        if _has_storage(tensor) and self._overwritten.get(tensor.untyped_storage()):
            return "opaque"
        return "given"

    def is_newly_overwritten(self, tensor: Tensor) -> bool:
        """Whether something has written to a tensor unseen. Each such write is reported once."""
        is_known = _has_storage(tensor) and self._shadows.get(tensor.untyped_storage()) is not None
        return is_known and self._current(tensor) is None

    def assign(self, tensor: Tensor, values: Tensor) -> None:
        """Let a tensor stand for other numbers, such as those of which it is a rounded copy. They keep their type."""
        if _has_storage(tensor):
            _view_like(self._writable(tensor, values.dtype), tensor).copy_(values)

    def overwrite(self, tensor: Tensor, values: Tensor) -> None:
        """Give a tensor other numbers: exactly in its shadow, and rounded in itself."""
        self.assign(tensor, values)
        shadow = self._current(tensor)
        tensor.copy_(values)
        if shadow:
            shadow.witness = _witness(tensor)

    def copies(self, tensors: list[Tensor]) -> dict[int, Tensor] | None:
        """Return a copy of each tensor's shadow, by the tensor's id, with the same strides and the same aliases."""
        if self.is_out_of_memory or not all(map(_has_storage, tensors)):
            return None
        flats = {}
        for tensor in tensors:
            flat = self._flat(tensor)
            source = _whole(tensor, tensor.dtype.to_real()) if flat is None else flat
            flats[tensor.untyped_storage().data_ptr()] = source.to(wide(source.dtype), copy=True)
        return {id(tensor): _view_like(flats[tensor.untyped_storage().data_ptr()], tensor) for tensor in tensors}

    def forget(self, tensor: Tensor) -> None:
        """A kernel has written to it."""
        if _has_storage(tensor):
            self._shadows.discard(tensor.untyped_storage())

    def call(self, func: Any, schema: Schema, arguments: Arguments, run: Any) -> tuple[Any, Shadowing]:
        """Return the result of `run()`, which makes the script's own call, and how that came by its shadow."""
        if self.is_out_of_memory or schema.changes_only_views:
            return run(), "computed"
        if schema.leaves_result_unset:
            return self._watch(run()), "computed"

        written = tensors_in([arguments[name] for name in schema.written])
        is_drawn = widening.is_drawn(schema, arguments)
        wide_arguments = None
        if schema.is_torchs_own and not is_drawn:
            wide_arguments = self._attempt(self._widen, schema, arguments, written)
        partly_written = [(tensor, self._current(tensor)) for tensor in written]
        result = self._run_making_room(run)
        for tensor, shadow in partly_written:
            if shadow:  # the write was seen
                shadow.witness = _witness(tensor)

        if wide_arguments is not None and self._attempt(self._follow, func, schema, arguments, wide_arguments, result):
            return result, "computed"
        for tensor in written:
            if (flat := self._flat(tensor)) is not None:
                _view_like(flat, tensor).copy_(tensor)
        if is_drawn and not any(tensor.is_floating_point() for tensor in schema.operands(arguments)):
            return result, "given"
        return result, "opaque"

    def _widen(self, schema: Schema, arguments: Arguments, written: list[Tensor]) -> Arguments:
        for tensor in written:
            self._writable(tensor, wide(tensor.dtype))
        outs = {name: _empty_like(arguments[name]) for name in schema.outs}
        inputs = {name: value for name, value in arguments.items() if name not in outs}
        return widening.widened(inputs, self.of) | outs

    def _follow(self, func: Any, schema: Schema, arguments: Arguments, wide_arguments: Arguments, result: Any) -> bool:
        """Make the call on the shadows, and store its results. Return whether they fit the script's own."""
        operands = tensors_in(arguments)
        results = tensors_in([result])
        if not (results or schema.written):  # as for `item`: what leaves torch has no shadow
            return True
        if all(
            wide(t.dtype) == t.dtype and not t.is_floating_point() and self.is_own_shadow(t) for t in operands + results
        ):
            return True  # whole numbers that no rounding has touched
        shadows = tensors_in([widening.compute(func, schema, wide_arguments, result)])
        aliased = {id(tensor.untyped_storage()) for tensor in operands if _has_storage(tensor)}
        for tensor, shadow in zip(results, shadows, strict=False):
            if not (tensor.numel() or shadow.numel()):  # as the statistics of a batch norm that does not train
                continue
            if not _has_storage(tensor) or tensor.shape != shadow.shape:  # as after a mask that rounding has tipped
                return False
            if schema.outs or id(tensor.untyped_storage()) not in aliased:
                self._store(tensor, shadow)
        return True

    def _store(self, tensor: Tensor, shadow: Tensor) -> None:
        has_same_layout = shadow.stride() == tensor.stride() and shadow.dtype == wide(tensor.dtype)
        if has_same_layout and _fills_storage(tensor) and _fills_storage(shadow):
            flat = _whole(shadow, shadow.dtype.to_real())
            self._shadows.set(tensor.untyped_storage(), _Shadow(_witness(tensor), tensor.dtype.to_real(), flat))
        else:
            _view_like(self._writable(tensor, wide(tensor.dtype)), tensor).copy_(shadow)

    def _watch(self, tensor: Tensor) -> Tensor:
        """A custom kernel's result begins as `empty`. Clear what the memory held, so that any write to it shows."""
        if _has_storage(tensor):
            _whole(tensor, torch.uint8).zero_()
            self._shadows.set(tensor.untyped_storage(), _Shadow(_witness(tensor), tensor.dtype.to_real(), None))
        return tensor

    def _writable(self, tensor: Tensor, dtype: torch.dtype) -> Tensor:
        """Return the flat shadow of a tensor's storage, and make one if it has none."""
        if not _has_storage(tensor):
            raise NotImplementedError("Only a dense tensor has a shadow to write to.")
        flat = self._flat(tensor)
        if flat is None:
            flat = _whole(tensor, tensor.dtype.to_real()).to(dtype.to_real(), copy=True)
        flat = flat.to(torch.promote_types(flat.dtype, dtype.to_real()))
        self._shadows.set(tensor.untyped_storage(), _Shadow(_witness(tensor), tensor.dtype.to_real(), flat))
        return flat

    def _flat(self, tensor: Tensor) -> Tensor | None:
        shadow = self._current(tensor)
        if shadow is None or shadow.flat is None or shadow.dtype != tensor.dtype.to_real():
            return None
        is_resized = len(shadow.flat) != tensor.untyped_storage().nbytes() // shadow.dtype.itemsize
        return None if is_resized else shadow.flat

    def _current(self, tensor: Tensor) -> _Shadow | None:
        if not _has_storage(tensor):
            return None
        storage = tensor.untyped_storage()
        shadow = self._shadows.get(storage)
        if shadow and not torch.equal(shadow.witness, _witness(tensor)):
            self._shadows.discard(storage)
            self._overwritten.set(storage, True)
            return None
        return shadow

    def _attempt(self, work: Any, *arguments: Any) -> Any:
        """Return None where torch has no such kernel in float64, or no room."""
        try:
            return work(*arguments)
        except (RuntimeError, TypeError, IndexError, MemoryError) as error:
            if shortage(error):
                self._give_up()
            return None

    def _run_making_room(self, run: Any) -> Any:
        try:
            return run()
        except torch.cuda.OutOfMemoryError:
            self._give_up()
        return run()

    def _give_up(self) -> None:
        self.is_out_of_memory = True
        self._shadows = Tags()


def _has_storage(tensor: Tensor) -> bool:
    return is_plain(tensor) and is_dense(tensor) and tensor.untyped_storage().nbytes() > 0


def _fills_storage(tensor: Tensor) -> bool:
    return tensor.storage_offset() == 0 and tensor.nbytes == tensor.untyped_storage().nbytes()


def _whole(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """Return all of a tensor's storage as a vector."""
    return torch.empty(0, dtype=dtype, device=tensor.device).set_(tensor.untyped_storage())


def _witness(tensor: Tensor) -> Tensor:
    content = _whole(tensor, torch.uint8)
    stride = len(content) // _WITNESS_BYTES | 1  # odd, so that it meets each byte of a number in turn
    return content[::stride].clone()


def _view_like(flat: Tensor, tensor: Tensor) -> Tensor:
    if tensor.is_complex():
        flat = flat.view(flat.dtype.to_complex())
    view = flat.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
    if tensor.is_conj():
        return view.conj()
    return -view if tensor.is_neg() else view


def _empty_like(out: Tensor | list[Tensor]) -> Any:
    """The script's call may resize its `out`, so the shadow's call gets one of its own."""
    if isinstance(out, Tensor):
        return torch.empty(0, dtype=wide(out.dtype), device=out.device)
    return [_empty_like(tensor) for tensor in out]
