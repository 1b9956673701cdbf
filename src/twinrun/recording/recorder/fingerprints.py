"""Reduce tensors to a few numbers, on their own device: a piece at a time on a CPU, and many at once on an accelerator.

Nothing here calls `numpy()` on a tensor of the script's: that would forbid resizing it for good.
"""

import math
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache, reduce
from itertools import groupby, islice, repeat
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.random.mtrand import RandomState  # the original: the name in numpy.random gets wrapped
from numpy.typing import NDArray
from torch import Tensor
from torch.linalg import vecdot
from torch.nn.parameter import Parameter, is_lazy

from twinrun.recording.recorder import shards
from twinrun.recording.recorder.torch_compat import flatten, is_fake, outside_transforms, unwrap
from twinrun.recording.recorder.transfers import Later, read_on_host, to_host
from twinrun.recording.records import MODULUS
from twinrun.recording.tape import PIECE

SMALL = 2**14
_PIECES_AT_ONCE = 64  # on an accelerator, where each call costs a launch. Their temporaries take about 250 MB
_MOST_REPEATED = 2**28  # an expanded tensor with more values is measured by those that it stores
_MIXER = 0x2545F4914F6CDD1D


class Sums(NamedTuple):
    """`digest` adds the squares of the values' bit patterns. So it is the same however the values are ordered,
    transposed or divided among tensors, and the digest of a change is the difference of two digests.
    `fingerprint` weighs each term by an odd number that depends on its place.
    """

    digest: int
    fingerprint: int
    squares: float
    product: float = 0.0  # with a second list of tensors
    other_squares: float = 0.0  # these two are of the second list
    other_largest: float = 0.0


def has_values(tensor: Tensor) -> bool:
    """Not so for a placeholder: a meta, fake or lazy tensor, or one whose storage the script has freed."""
    if tensor.is_meta or is_lazy(tensor) or is_fake(tensor):
        return False
    has_storage = type(tensor) in (Tensor, Parameter) and is_dense(tensor) and unwrap(tensor) is tensor
    return not (has_storage and tensor.numel() and not tensor.untyped_storage().nbytes())


def is_dense(tensor: Tensor) -> bool:
    return tensor.layout is torch.strided and not (tensor.is_nested or tensor.is_quantized or tensor.is_meta)


def is_plain(tensor: Tensor) -> bool:
    """Not so for a subclass that does its own dispatching. It may wrap others, and have no memory of its own."""
    return type(tensor).__torch_dispatch__ is Tensor.__torch_dispatch__


def pieces(tensors: Iterable[Tensor]) -> Iterator[Tensor]:
    """Yield all values in order, as real vectors. Small tensors are joined, and large ones are cut."""
    return map(_joined, _parts_of_pieces(tensors))


def is_small(tensors: Iterable[Tensor]) -> bool:
    """Whether they are few and plain enough for `joined`, and on the CPU."""
    size, devices = 0, set()
    for tensor in tensors:
        if tensor.layout is not torch.strided or tensor.is_complex() or unwrap(tensor) is not tensor:
            return False
        size += tensor.numel()
        devices.add(tensor.device)
    return not shards.in_use() and 0 < size <= SMALL and devices == {torch.device("cpu")}


def joined(tensors: list[Tensor]) -> Tensor:
    """Return a copy of all values, as one vector."""
    vector = flatten(tensors).data
    return vector.clone() if len(tensors) == 1 else vector


def measure(tensors: Iterable[Tensor], others: Iterable[Tensor] | None = None) -> Later[Sums]:
    """`others` have the same shapes as `tensors`."""
    with outside_transforms():
        pairs = zip(_blocks(tensors), repeat(None) if others is None else _blocks(others), strict=False)
        blocks = [measure_rows(block, other) for block, other in pairs]
    return cache(lambda: reduce(_followed_by, (row for rows in blocks for row in rows()), Sums(0, 0, 0.0)))


def measure_rows(block: Tensor, other: Tensor | None) -> Later[list[Sums]]:
    single, wide = block.float(), block.double()
    terms = single.view(torch.int32).long()
    terms.mul_(terms)  # on integers, three times as fast as `square_`
    if block.dtype is torch.float64:  # a double that holds a float's value gets that float's digest
        terms += (block - single).float().view(torch.int32).long().square_()
    bits = _listed(torch.stack([terms.sum(1), terms.mul_(_places(terms.device)[: terms.shape[1]]).sum(1)], 1))
    columns = [vecdot(wide, wide)]
    if other is not None:
        other = other.double()
        columns += [vecdot(wide, other), vecdot(other, other), other.abs().amax(1)]
    numbers = _listed(torch.stack(columns, 1))
    return lambda: [
        Sums(digest % MODULUS, fingerprint % MODULUS, *rest)
        for (digest, fingerprint), rest in zip(bits(), numbers(), strict=True)
    ]


def digest(tensors: Iterable[Tensor]) -> int:
    return measure(tensors)().digest


def dot(first: Iterable[Tensor], second: Iterable[Tensor]) -> float:
    with outside_transforms():
        return _total(vecdot(a.double(), b.double()) for a, b in zip(_blocks(first), _blocks(second), strict=True))()


def sum_of_squares(tensors: Iterable[Tensor]) -> Later[float]:
    with outside_transforms():
        return _total(vecdot(wide, wide) for wide in map(Tensor.double, _blocks(tensors)))


def projection(tensors: Iterable[Tensor]) -> Later[float]:
    """Add the values with random signs. A change to them or their places moves this by about its own length."""
    with outside_transforms():
        return _total(block.double() @ _signs(block.device)[: block.shape[1]] for block in _blocks(tensors))


def norm(tensors: Iterable[Tensor]) -> float:
    return math.sqrt(sum_of_squares(tensors)())


def copy_of(tensor: Tensor) -> Tensor:
    with outside_transforms():
        return unwrap(tensor).detach().clone()


def as_array(tensor: Tensor) -> NDArray[Any]:
    """Return a dense tensor's values as a copy. Half precision becomes float32, which holds it exactly."""
    with outside_transforms():
        tensor = (shards.local_part(tensor) if shards.is_dtensor(tensor) else unwrap(tensor)).detach().resolve_conj()
        dtype = torch.float32 if tensor.is_floating_point() and tensor.itemsize < 4 else tensor.dtype
        return tensor.to("cpu", dtype, copy=True).numpy()


def sketch(inputs: Tensor, targets: Tensor | None) -> Later[bytes]:
    """Project each row of two (rows, width) tensors on fixed directions.

    Unlike a hash, a sketch also recognises a row that differs only by rounding.
    """
    of_inputs, of_targets = _project(inputs), None if targets is None else _project(targets)

    def joined_up() -> bytes:
        sketches = np.zeros((len(projected := of_inputs()), 3), np.float32)
        sketches[:, :2] = projected
        if of_targets:
            sketches[:, 2] = of_targets()[:, 0]
        return sketches.tobytes()

    if inputs.is_cpu:  # free the small arrays at once, for the reason that `read_on_host` gives
        finished = joined_up()
        return lambda: finished
    return cache(joined_up)


def as_rows(tensor: Tensor, count: int) -> Tensor:
    with outside_transforms():
        return _real(unwrap(tensor).detach()).reshape(count, -1).float()


def _project(rows: Tensor) -> Later[NDArray[np.float32]]:
    directions = _directions(rows.shape[1], rows.device)
    if rows.is_cpu:  # einsum adds in one order whatever the batch size, and starts no threads beside torch's
        projected = np.einsum("ij,kj->ik", np.from_dlpack(rows), np.from_dlpack(directions))
        return lambda: projected
    copy = to_host((rows[:, None] * directions).sum(2))  # a matrix product might be made in TF32
    return lambda: as_array(copy())


def _parts_of_pieces(tensors: Iterable[Tensor]) -> Iterator[list[Tensor]]:
    waiting: list[Tensor] = []
    size = 0
    for tensor in tensors:
        tensor = _stored_values(shards.counted_here(unwrap(tensor)))
        count = tensor.numel()
        if waiting and (size + count > PIECE or tensor.device != waiting[0].device):
            yield waiting
            waiting, size = [], 0
        if count > PIECE:
            yield from ([part] for part in tensor.detach().reshape(-1).split(PIECE))
        elif count:
            waiting.append(tensor)
            size += count
    if waiting:
        yield waiting


def _blocks(tensors: Iterable[Tensor]) -> Iterator[Tensor]:
    """Yield matrices with a piece in each row. Zeros fill the rows up, and add to no sum."""
    for device, on_device in groupby(_parts_of_pieces(tensors), key=lambda parts: parts[0].device):
        while rows := list(islice(on_device, 1 if device.type == "cpu" else _PIECES_AT_ONCE)):
            block = _joined(rows[0])[None] if len(rows) == 1 else _stacked(rows)
            yield block.cpu() if block.is_mps else block  # MPS has no doubles


def _stacked(rows: list[list[Tensor]]) -> Tensor:
    dtypes = {part.dtype for parts in rows for part in parts}
    if len(dtypes) > 1 or dtypes.pop().is_complex:  # each row is then made just as a CPU makes it
        rows = [[_joined(parts)] for parts in rows]
        rows = [[row if row.dtype is torch.float64 else row.float()] for (row,) in rows]
    sizes = [sum(part.numel() for part in parts) for parts in rows]
    zeros = rows[0][0].new_zeros(max(sizes))
    filled = [part for parts, size in zip(rows, sizes, strict=True) for part in (*parts, zeros[size:])]
    return _joined(filled).view(len(rows), -1)


def _followed_by(total: Sums, piece: Sums) -> Sums:
    return Sums(
        (total.digest + piece.digest) % MODULUS,
        (total.fingerprint * _MIXER + piece.fingerprint) % MODULUS,
        total.squares + piece.squares,
        total.product + piece.product,
        total.other_squares + piece.other_squares,
        max(total.other_largest, piece.other_largest),
    )


def _total(vectors: Iterable[Tensor]) -> Later[float]:
    copies = [_listed(vector) for vector in vectors]
    return lambda: float(sum(number for copy in copies for number in copy()))


def _stored_values(tensor: Tensor) -> Tensor:
    if tensor.layout is torch.strided and not (tensor.is_nested or tensor.is_quantized):
        if tensor.numel() > _MOST_REPEATED:
            return tensor.detach()[tuple(slice(None if stride else 1) for stride in tensor.stride())]
        return tensor.detach().half() if tensor.itemsize == 1 and tensor.is_floating_point() else tensor
    tensor = tensor.detach()
    if tensor.is_mkldnn:
        return tensor.to_dense()
    return tensor.dequantize() if tensor.is_quantized else (tensor.coalesce() if tensor.is_sparse else tensor).values()


def _joined(tensors: list[Tensor]) -> Tensor:
    with outside_transforms(), torch.no_grad():
        return _real(flatten(tensors).detach()).view(-1)


def _real(tensor: Tensor) -> Tensor:
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


@cache
def _places(device: torch.device) -> Tensor:
    return torch.from_numpy(RandomState(1).randint(2**62, size=PIECE * 2, dtype=np.int64) | 1).to(device)


@cache
def _signs(device: torch.device) -> Tensor:
    return (_places(device) & 2).double() - 1


@lru_cache(64)
def _directions(width: int, device: torch.device) -> Tensor:
    # RandomState's stream never changes, and a wider row's directions extend a narrower one's.
    return torch.from_numpy(np.ascontiguousarray(RandomState(0).standard_normal((width, 2)).T, np.float32)).to(device)


def _listed(tensor: Tensor) -> Later[list[Any]]:
    return read_on_host(tensor, Tensor.tolist)
