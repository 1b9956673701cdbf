"""Load what `torch.save` wrote, and run none of its code.

`weights_only` refuses every class that it does not know, and most checkpoints name a few: a Namespace of arguments,
a Path, a NumPy scalar. So each such name is given a stand-in, which only keeps the data that it is built from. The
real class is never imported.
"""

import pickle
import re
import warnings
import zipfile
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import Any, ClassVar

import numpy as np
import torch

from twinrun.errors import TwinrunError

_MODULE_PARTS = ("_parameters", "_buffers", "_modules")  # which a state dict's names leave out
_CALLBACK_SETTINGS = re.compile(
    r"(?<=\w)\{'.*\}$"
)  # Lightning files a callback under `ModelCheckpoint{'monitor': ...}`


class _StandIn:
    """An object of a class that was not imported, or the result of a call that was not made."""

    origin: ClassVar[str]
    arguments: tuple[Any, ...]
    state: Any = None

    def __new__(cls, *arguments: Any) -> Any:
        if cls.origin.casefold().endswith("dict"):  # torch's unpickler puts items only into a plain dictionary
            return OrderedDict(*(argument for argument in arguments if isinstance(argument, dict | list)))
        self = super().__new__(cls)
        self.arguments = arguments
        return self

    def __setstate__(self, state: Any) -> None:
        self.state = state


def load(path: Path) -> Any:
    """The tensors of a zip file, which torch has written since 1.6, are mapped and not yet read."""
    if torch.__version__ < "2.6":
        raise TwinrunError(f"Before torch 2.6, even weights_only can run a file's code. Upgrade torch to read {path}.")
    is_zip = zipfile.is_zipfile(path)
    unknown = torch.serialization.get_unsafe_globals_in_checkpoint(path) if is_zip else []
    stand_ins: list[Any] = [(type("StandIn", (_StandIn,), {"origin": name}), name) for name in unknown]
    with torch.serialization.safe_globals(stand_ins), warnings.catch_warnings(action="ignore"):
        return torch.load(path, map_location="cpu", weights_only=True, mmap=is_zip)


def leaves(value: Any, name: str = "", ancestors: tuple[int, ...] = ()) -> Iterator[tuple[str, Any]]:
    """Yield each tensor, array and plain value under its dotted name. A list of plain values is one value."""
    if id(value) in ancestors:
        return
    ancestors = (*ancestors, id(value))
    if isinstance(value, _StandIn):
        yield from leaves(_data_of(value), name, ancestors)
    elif isinstance(value, Mapping):
        attributes = {key: inner for key, inner in getattr(value, "__dict__", {}).items() if key != "_metadata"}
        for key, inner in [*value.items(), *attributes.items()]:
            yield from leaves(inner, _below(name, key), ancestors)
    elif isinstance(value, list | tuple | set):
        items = sorted(value, key=_text) if isinstance(value, set) else list(value)
        if all(map(_is_plain, items)):
            yield name, items
        else:
            yield from leaves(dict(enumerate(items)), name, ancestors)
    elif _is_plain(value) or isinstance(value, torch.Tensor | np.ndarray):
        yield name, value
    elif isinstance(value, torch.TypedStorage | torch.UntypedStorage):
        raise pickle.UnpicklingError(f"{name} is a bare storage")
    else:
        yield name, _text(value)


def _is_plain(value: object) -> bool:
    return value is None or isinstance(value, str | int | float)


def _below(name: str, key: object) -> str:
    if key in _MODULE_PARTS:
        return name
    word = _CALLBACK_SETTINGS.sub("", _text(key))
    if not name:
        return word
    return f"{name}.{word}"


def _text(value: object) -> str:
    if isinstance(value, _StandIn):
        return f"{value.origin}({', '.join(map(_text, value.arguments))})"
    if isinstance(value, type) and issubclass(value, _StandIn):
        return value.origin
    return str(value)


def _data_of(stand_in: _StandIn) -> Any:
    package = stand_in.origin.partition(".")[0]
    name = stand_in.origin.rpartition(".")[2]
    if package == "numpy" and name == "scalar":
        dtype, content = stand_in.arguments
        return np.frombuffer(content, _numpy_type(dtype))[0].item()
    if package == "numpy" and name == "_reconstruct":
        _, shape, dtype, is_fortran, content = stand_in.state
        if isinstance(content, list):  # an array of objects
            return content
        return np.frombuffer(bytearray(content), _numpy_type(dtype)).reshape(shape, order="F" if is_fortran else "C")
    if package == "pathlib":
        return str(PurePosixPath(*stand_in.arguments))
    if package == "omegaconf" and isinstance(stand_in.state, dict):
        return stand_in.state.get("_content", stand_in.state.get("_val"))
    if stand_in.state is None and len(stand_in.arguments) == 1:  # as for a member of an enum
        return stand_in.arguments[0]
    if stand_in.state is None:
        return stand_in.arguments or stand_in.origin
    if stand_in.arguments:
        return {"arguments": stand_in.arguments, "state": stand_in.state}
    return stand_in.state


def _numpy_type(stand_in: _StandIn) -> np.dtype[Any]:
    byte_order = stand_in.state[1]
    dtype: np.dtype[Any] = np.dtype(byte_order + stand_in.arguments[0])
    return dtype
