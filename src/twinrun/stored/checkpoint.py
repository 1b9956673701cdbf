"""The tensors of a file or a folder under one set of names, read one at a time."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

from twinrun.errors import TwinrunError
from twinrun.stored.formats import is_shard_index
from twinrun.stored.tensor_files import UNNAMED, TensorFile, as_tensor, is_text, open_tensors, reading

_MOST_MAPPED = 64 * 2**20  # bytes
_MAIN_WEIGHTS = ("model", "pytorch_model", "adapter_model")  # Hugging Face's names for a model's own file


@dataclass(frozen=True, kw_only=True)
class Entry:
    """What is known of a tensor without reading its values."""

    path: Path
    key: str  # its name within the file
    shape: tuple[int, ...]
    dtype: str
    tie: int | None


class Checkpoint:
    def __init__(self, files: Sequence[Path], root: Path | None = None) -> None:
        """With `root`, the names of each file but the main one begin with its path from there."""
        self.entries: dict[str, Entry] = {}
        self.plain: dict[str, dict[str, Any]] = {}  # by the prefix of their file
        self._open: tuple[Path, TensorFile] | None = None
        self._mapped = 0
        for path, prefix in _prefixes(files, root).items():
            self._add(path, prefix)

    def read(self, name: str) -> Tensor:
        """A mapped page stays in memory until its file is closed. So the file is opened anew every so often."""
        entry = self.entries[name]
        if self._open is None or self._open[0] != entry.path or self._mapped >= _MOST_MAPPED:
            self._open = None
            self._open = entry.path, open_tensors(entry.path)
            self._mapped = 0
        with reading(entry.path):
            tensor = as_tensor(self._open[1].tensors[entry.key]())
        if not self._open[1].is_read_whole:
            self._mapped += tensor.nbytes
        return tensor

    def tied_to(self, name: str) -> list[str]:
        """Return the other names of the same tensor."""
        own = self.entries[name]
        if own.tie is None:
            return []
        tied = [other for other, entry in self.entries.items() if entry.tie == own.tie and entry.path == own.path]
        return [other for other in tied if other != name]

    def _add(self, path: Path, prefix: str) -> None:
        file = open_tensors(path)
        self.plain.setdefault(prefix, {}).update(file.plain)
        for key, get in file.tensors.items():
            name = f"{prefix}.{key}".removesuffix(f".{UNNAMED}") if prefix else key
            while name in self.entries:
                name += "'"
            with reading(path):
                values = get()
                dtype = "text" if is_text(values) else str(values.dtype).removeprefix("torch.")
                self.entries[name] = Entry(
                    path=path, key=key, shape=tuple(values.shape), dtype=dtype, tie=file.ties.get(key)
                )


def _prefixes(files: Sequence[Path], root: Path | None) -> dict[Path, str]:
    """Return the files to read. All the shards of an index have one prefix."""
    shards = {index: _shards_of(index) for index in files if is_shard_index(index)}
    indexed = {shard for own in shards.values() for shard in own}
    wholes = [path for path in files if path not in indexed]
    if root is None:
        return {shard: "" for whole in wholes for shard in shards.get(whole, [whole])}
    names = {whole: _name(whole, root) for whole in wholes}
    main = next((whole for name in _MAIN_WEIGHTS for whole in wholes if names[whole] == name), None)
    if len(wholes) == 1:
        main = wholes[0]
    if main:
        names[main] = ""
    return {shard: names[whole] for whole in wholes for shard in shards.get(whole, [whole])}


def _name(path: Path, root: Path) -> str:
    relative = Path(str(path.relative_to(root)).removesuffix(".index.json"))
    return ".".join(relative.with_suffix("").parts)


def _shards_of(index: Path) -> list[Path]:
    with reading(index):
        names = sorted(set(json.loads(index.read_bytes())["weight_map"].values()))
        shards = [index.parent / name for name in names]
    for shard in shards:
        if not shard.is_file():
            raise TwinrunError(f"{index} lists the shard {shard.name}, which is missing. Copy the whole folder.")
    return shards
