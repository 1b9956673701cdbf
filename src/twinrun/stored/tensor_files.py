"""Open one file of tensors: torch's, safetensors, `.npy` or `.npz`."""

import hashlib
import pickle
import re
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors import safe_open
from torch import Tensor

from twinrun.errors import TwinrunError, shortage
from twinrun.stored import pickles
from twinrun.stored.formats import tensor_format
from twinrun.stored.wording import damaged

UNNAMED = "(tensor)"  # a file's only content

Values = Tensor | NDArray[Any]


@dataclass
class TensorFile:
    """The file stays open, and what was read of it stays in memory, for as long as this object lives."""

    tensors: dict[str, Callable[[], Values]] = field(default_factory=dict)
    plain: dict[str, Any] = field(default_factory=dict)  # such as the epoch
    ties: dict[str, int] = field(default_factory=dict)  # names with the same number are one tensor in memory
    is_read_whole: bool = False  # as in torch's format from before 1.6


def open_tensors(path: Path) -> TensorFile:
    with reading(path):
        match tensor_format(path):
            case "torch":
                return _open_torch(path)
            case "safetensors":
                return _open_safetensors(path)
            case "npy":
                array = np.load(path, mmap_mode="c", allow_pickle=False)
                return TensorFile(tensors={UNNAMED: lambda: array})
            case "npz":
                archive = np.load(path, allow_pickle=False)
                return TensorFile(tensors={name: partial(archive.__getitem__, name) for name in archive.files})
        raise damaged(path, "it does not begin as a file of torch, safetensors or NumPy does")


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn the libraries' errors, of which a bad file can raise any kind, into ours."""
    try:
        yield
    except TwinrunError:
        raise
    except Exception as error:
        if shortage(error):
            raise
        if isinstance(error, pickle.UnpicklingError) or re.search("(?i)pickle|python objects|torchscript", str(error)):
            raise TwinrunError(
                f"{path} is damaged, or holds objects that only its own code could rebuild, and twinrun runs none. "
                "If you trust the file, load it yourself, and save its state_dict or its plain arrays."
            ) from None
        raise damaged(path, error) from None


def is_text(values: Values) -> bool:
    """Whether torch has no type for the values, as for strings, dates and records. They must then be equal."""
    return isinstance(values, np.ndarray) and values.dtype.char not in "?bBhHiIlLqQefdFD"


def as_tensor(values: Values) -> Tensor:
    """Return real numbers in a dense tensor. A text becomes a digest, and a complex number a pair."""
    if isinstance(values, np.ndarray):
        if is_text(values):
            digests = [hashlib.blake2b(repr(item).encode(), digest_size=8).digest() for item in values.ravel().tolist()]
            values = np.frombuffer(bytearray().join(digests), np.int64).reshape(values.shape)
        values = torch.from_numpy(values.astype(values.dtype.newbyteorder("=").str, copy=False))
    if values.is_quantized:
        return values.dequantize()
    if values.is_complex():
        return torch.view_as_real(values.resolve_conj())
    if str(values.dtype).endswith("_x2"):  # two values to a byte, which torch cannot widen
        return values.view(torch.uint8)
    return values


def _open_safetensors(path: Path) -> TensorFile:
    file = safe_open(path, framework="pt")
    names = file.keys()  # type: ignore[no-untyped-call]
    return TensorFile(tensors={name: partial(file.get_tensor, name) for name in names})


def _open_torch(path: Path) -> TensorFile:
    file = TensorFile(is_read_whole=not zipfile.is_zipfile(path))
    first_at: dict[object, int] = {}
    for name, value in _dense_leaves(path):
        while name in file.tensors or name in file.plain:  # as the keys 1 and "1" have one name
            name += "'"
        if not isinstance(value, Tensor | np.ndarray):
            file.plain[name] = value
            continue
        file.tensors[name] = partial(_itself, value)
        if isinstance(value, Tensor) and value.numel():
            place = (value.data_ptr(), value.shape, value.stride(), value.dtype)
            file.ties[name] = first_at.setdefault(place, len(first_at))
    return file


def _dense_leaves(path: Path) -> Iterator[tuple[str, Any]]:
    """A sparse tensor is given as its parts, as it may be far too large to fill."""
    for name, value in pickles.leaves(pickles.load(path)):
        name = name or UNNAMED
        if not isinstance(value, Tensor):
            yield name, value
        elif value.is_meta:
            raise TwinrunError(f"{name} in {path} is on the meta device, and has no values. Save the loaded model.")
        elif value.layout == torch.strided:
            yield name, value.detach()
        else:
            sparse = value.detach().to_sparse_coo().coalesce()
            yield f"{name}.size", torch.tensor(sparse.shape)
            yield f"{name}.indices", sparse.indices()
            yield f"{name}.values", sparse.values()


def _itself(values: Values) -> Values:
    return values
