"""Reduce tensors to a few numbers, on their own device and a piece at a time.

Nothing here calls `numpy()` on a tensor of the script's: that would forbid resizing it for good.
"""

import math
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.random.mtrand import RandomState  # the original: the name in numpy.random gets wrapped
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.parameter import Parameter, is_lazy

from twinrun.recording.recorder.torch_compat import flatten, is_fake, outside_transforms, unwrap
from twinrun.recording.records import MODULUS

PIECE = 2**17  # values. A piece and its temporaries stay in a CPU's cache
SMALL = 2**14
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
    product: float  # with a second list of tensors


def has_values(tensor: Tensor) -> bool:
    """Not so for a placeholder: a meta, fake or lazy tensor, or one whose storage the script has freed."""
    if tensor.is_meta or is_lazy(tensor) or is_fake(tensor):
        return False
    has_storage = type(tensor) in (Tensor, Parameter) and is_dense(tensor) and unwrap(tensor) is tensor
    return not (has_storage and tensor.numel() and not tensor.untyped_storage().nbytes())


def is_dense(tensor: Tensor) -> bool:
    return tensor.layout is torch.strided and not (tensor.is_nested or tensor.is_quantized or tensor.is_meta)


def pieces(tensors: Iterable[Tensor]) -> Iterator[Tensor]:
    """Yield all values in order, as real vectors. Small tensors are joined, and large ones are cut."""
    waiting: list[Tensor] = []
    size = 0
    for tensor in tensors:
        tensor = _stored_values(unwrap(tensor))
        count = tensor.numel()
        if waiting and (size + count > PIECE or tensor.device != waiting[0].device):
            yield _joined(waiting)
            waiting, size = [], 0
        if count > PIECE:
            yield from (_joined([part]) for part in tensor.detach().reshape(-1).split(PIECE))
        elif count:
            waiting.append(tensor)
            size += count
    if waiting:
        yield _joined(waiting)


def is_small(tensors: Iterable[Tensor]) -> bool:
    """Whether they are few and plain enough for `joined`."""
    size, devices = 0, set()
    for tensor in tensors:
        if tensor.layout is not torch.strided or tensor.is_complex() or unwrap(tensor) is not tensor:
            return False
        size += tensor.numel()
        devices.add(tensor.device)
    return 0 < size <= SMALL and len(devices) == 1 and not tensor.is_mps


def joined(tensors: list[Tensor]) -> Tensor:
    """Return a copy of all values, as one vector."""
    vector = flatten(tensors).data
    return vector.clone() if len(tensors) == 1 else vector


def measure(vectors: Iterable[Tensor], others: Iterable[Tensor] | None = None) -> Sums:
    """Both arguments come from `pieces`."""
    with outside_transforms():
        rows = measure_rows((vector[None] for vector in vectors), others)
    return rows[0] if rows else Sums(0, 0, 0.0, 0.0)


def measure_rows(blocks: Iterable[Tensor], others: Iterable[Tensor] | None) -> list[Sums]:
    """Measure each row of a matrix that comes in blocks of columns."""
    totals: list[Sums] = []
    for block, other in zip(blocks, repeat(None) if others is None else others, strict=False):
        single, wide = block.float(), _widened(block)
        terms = single.view(torch.int32).long().square_()
        if block.dtype is torch.float64:  # a double that holds a float's value gets that float's digest
            terms += (block - single).float().view(torch.int32).long().square_()
        parts = zip(
            totals or repeat(Sums(0, 0, 0.0, 0.0)),
            terms.sum(1).tolist(),
            terms.mul_(_places(terms.device)[: terms.shape[1]]).sum(1).tolist(),
            torch.linalg.vecdot(wide, wide).tolist(),
            repeat(0.0) if other is None else torch.linalg.vecdot(wide, _widened(other)).tolist(),
            strict=False,
        )
        totals = [
            Sums(
                (t.digest + bits) % MODULUS,
                (t.fingerprint * _MIXER + placed) % MODULUS,
                t.squares + own,
                t.product + cross,
            )
            for t, bits, placed, own, cross in parts
        ]
    return totals


def digest(tensors: Iterable[Tensor]) -> int:
    return measure(pieces(tensors)).digest


def dot(first: Iterable[Tensor], second: Iterable[Tensor]) -> float:
    """Both arguments come from `pieces`."""
    with outside_transforms():
        return sum([float(_widened(a).dot(_widened(b))) for a, b in zip(first, second, strict=True)])


def sum_of_squares(vectors: Iterable[Tensor]) -> float:
    with outside_transforms():
        return sum([float(wide.dot(wide)) for wide in map(_widened, vectors)])


def projection(tensors: Iterable[Tensor]) -> float:
    """Add the values with random signs. A change to them or their places moves this by about its own length."""
    with outside_transforms():
        return sum([float(wide.dot(_signs(wide.device)[: len(wide)])) for wide in map(_widened, pieces(tensors))])


def norm(tensors: Iterable[Tensor]) -> float:
    return math.sqrt(sum_of_squares(pieces(tensors)))


def copy_of(tensor: Tensor) -> Tensor:
    with outside_transforms():
        return unwrap(tensor).detach().clone()


def as_array(tensor: Tensor) -> NDArray[Any]:
    """Return a dense tensor's values as a copy. Half precision becomes float32, which holds it exactly."""
    with outside_transforms():
        tensor = unwrap(tensor).detach().resolve_conj()
        dtype = torch.float32 if tensor.is_floating_point() and tensor.itemsize < 4 else tensor.dtype
        return tensor.to("cpu", dtype, copy=True).numpy()


def sketch(inputs: Tensor, targets: Tensor | None) -> bytes:
    """Project each row of two (rows, width) tensors on fixed directions.

    Unlike a hash, a sketch also recognises a row that differs only by rounding.
    """
    sketches = np.zeros((len(inputs), 3), np.float32)
    sketches[:, :2] = _project(inputs)
    if targets is not None:
        sketches[:, 2] = _project(targets)[:, 0]
    return sketches.tobytes()


def as_rows(tensor: Tensor, count: int) -> Tensor:
    with outside_transforms():
        return _real(unwrap(tensor).detach()).reshape(count, -1).float()


def _project(rows: Tensor) -> NDArray[np.float32]:
    directions = _directions(rows.shape[1])
    if rows.is_cpu:  # einsum adds in one order whatever the batch size, and starts no threads beside torch's
        return np.asarray(np.einsum("ij,kj->ik", np.from_dlpack(rows), directions))
    return as_array((rows[:, None] * torch.from_numpy(directions).to(rows.device)).sum(2))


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


def _widened(vector: Tensor) -> Tensor:
    return vector.cpu().double() if vector.is_mps else vector.double()  # MPS has no doubles


@cache
def _places(device: torch.device) -> Tensor:
    return torch.from_numpy(RandomState(1).randint(2**62, size=PIECE * 2, dtype=np.int64) | 1).to(device)


@cache
def _signs(device: torch.device) -> Tensor:
    return (_places(device) & 2).double() - 1


@lru_cache(64)
def _directions(width: int) -> NDArray[np.float32]:
    # RandomState's stream never changes, and a wider row's directions extend a narrower one's.
    return np.ascontiguousarray(RandomState(0).standard_normal((width, 2)).T, np.float32)
