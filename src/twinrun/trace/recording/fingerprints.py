"""Checksums and sketches of tensors, on any device and in any precision."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from numpy.random.mtrand import RandomState  # the original: the name in numpy.random gets wrapped
from numpy.typing import NDArray
from torch import Tensor

from twinrun.trace.records import MODULUS


def unwrap(tensor: Tensor) -> Tensor:
    """Return the real tensor behind one of torch.func's."""
    while torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        tensor = torch._C._functorch.get_unwrapped(tensor)
    return tensor


def as_array(tensor: Tensor) -> NDArray[Any]:
    """Return a view where that is possible. Half precision becomes float32, which holds it exactly."""
    if tensor.dtype is not torch.float16 and not tensor.is_complex():
        try:
            return tensor.numpy(force=True)
        except (TypeError, RuntimeError):
            pass
    with torch._C._DisableFuncTorch():
        tensor = unwrap(tensor).detach()
        tensor = tensor.to_dense() if tensor.layout is not torch.strided else tensor
        tensor = torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor
        return (tensor.float() if tensor.is_floating_point() and tensor.itemsize < 4 else tensor).numpy(force=True)


def digest(arrays: Sequence[NDArray[Any]]) -> int:
    """Sum the squares of the values' bit patterns.

    Being a sum, it is the same however the values are ordered, transposed or divided among tensors,
    and the digest of a change is the difference of two digests.
    """
    if len(arrays) > 1 and sum(array.size for array in arrays) < 50_000:
        arrays = [np.concatenate(arrays, axis=None)]
    total = 0
    for array in arrays:
        parts = [array.astype(np.float32, copy=False)]
        if array.dtype == np.float64:  # a double that holds a float's value gets that float's digest
            parts.append((array - parts[0]).astype(np.float32))
        for part in parts:
            bits = part.ravel("K").view(np.int32)
            total += int(np.einsum("i,i->", bits, bits, dtype=np.int64))
    return total % MODULUS


def row_digests(matrix: NDArray[np.float32]) -> list[int]:
    bits = matrix.view(np.int32)
    return [total % MODULUS for total in np.einsum("ij,ij->i", bits, bits, dtype=np.int64).tolist()]


def dot(first: Sequence[NDArray[Any]], second: Sequence[NDArray[Any]]) -> float:
    # einsum, because BLAS would start threads beside torch's.
    return sum(float(np.einsum("i,i->", a.ravel(), b.ravel())) for a, b in zip(first, second, strict=True))


def norm(arrays: Sequence[NDArray[Any]]) -> float:
    return math.sqrt(dot(arrays, arrays))


def sketch(inputs: NDArray[Any], targets: NDArray[Any] | None) -> bytes:
    """Project each row of two (rows, width) arrays on fixed directions.

    Unlike a hash, a sketch also recognises a row that differs only by rounding.
    """
    sketches = np.zeros((len(inputs), 3), np.float32)
    np.einsum("ij,kj->ik", inputs.astype(np.float32, copy=False), _directions(inputs.shape[1]), out=sketches[:, :2])
    if targets is not None:
        np.einsum(
            "ij,j->i", targets.astype(np.float32, copy=False), _directions(targets.shape[1])[0], out=sketches[:, 2]
        )
    return sketches.tobytes()


@lru_cache(64)
def _directions(width: int) -> NDArray[np.float32]:
    # RandomState's stream never changes, and a wider row's directions extend a narrower one's.
    return np.ascontiguousarray(RandomState(0).standard_normal((width, 2)).T, np.float32)
