"""A tape: the values that a stretch of a run computed, in order, each with the operation and the line that made it.

tape.json holds the entries, and tape.bin their numbers. Field names are keys on disk.
"""

import json
import math
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.random.mtrand import RandomState  # the original: the name in numpy.random gets wrapped
from numpy.typing import NDArray

from twinrun.recording.records import fields_of

Array = NDArray[Any]
Phase = Literal["python", "forward", "backward"]  # "forward" is any tensor operation outside a backward pass
# What a value is to the run. A result is whatever leaves torch: printed, saved, or turned into Python or NumPy values.
Role = Literal["inputs", "targets", "loss", "gradient", "updated", "result"]
NUMBER = "number"  # the dtype of a plain Python number
SAMPLE = 256  # so many values are kept of a tensor that is not kept whole
MOST_OPERATIONS = 30_000  # of one step, or of a script that never trains
_MASKED = -1e8  # attention masks use any huge negative number for minus infinity


@dataclass(eq=False)
class Entry:
    """One value. Its operation is empty if it was made where the tape could not see."""

    operation: str
    inputs: list[int]  # positions on the tape
    shape: list[int]
    dtype: str
    location: str
    arguments: dict[str, Any] = field(default_factory=dict)  # those that are no tensors
    phase: Phase = "forward"
    sums: list[float] | None = None  # of the finite values: of their squares, their sizes, and themselves
    nans: int = 0
    infinities: int = 0
    checksum: int = 0
    serial: int = -1  # counts the results of torch's operations, so that a rerun can find this one again
    site: int = 0  # tells the calls within one line apart
    forward: int = -1  # in a backward pass: the entry whose gradient it helps to compute
    module: str = ""  # the dotted name of the innermost module that is running
    module_location: str = ""  # where that was made
    in_model: bool = False  # a module with parameters is running
    training: bool = False  # the innermost module's mode
    weight: bool = False
    needs_grad: bool = False
    random: bool = False
    rearranges: bool = False  # it is a view, a copy or a cast to a wider type, and changes no number
    values: Array | None = None  # flat: all of them, or those at `sample_places`

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_whole(self) -> bool:
        return self.values is not None and len(self.values) == self.size

    @property
    def length(self) -> float:
        return math.sqrt(self.sums[0]) if self.sums else 0.0

    @property
    def is_finite(self) -> bool:
        return not (self.nans or self.infinities)

    def measure(self, pieces: Iterable[Array]) -> None:
        """Work out the sums from all the values, which come in flat pieces."""
        self.sums = [0.0, 0.0, 0.0]
        for piece in pieces:
            self.checksum = zlib.crc32(np.ascontiguousarray(piece).data, self.checksum)
            numbers = piece.astype(np.float64)
            if len(numbers) and not _MASKED < numbers.min() <= numbers.max() < math.inf:
                self.nans += int(np.isnan(numbers).sum())
                self.infinities += int(np.isinf(numbers).sum())
                numbers = numbers[np.isfinite(unmasked(numbers))]
            with np.errstate(over="ignore"):
                parts = np.square(numbers).sum(), np.abs(numbers).sum(), numbers.sum()
            self.sums = [total + float(part) for total, part in zip(self.sums, parts, strict=True)]


@dataclass
class Tape:
    entries: list[Entry] = field(default_factory=list)
    marks: dict[Role, list[int]] = field(default_factory=dict)
    numbers_read: dict[str, list[int]] = field(default_factory=dict)  # by each line of Python, when it last ran
    sources: dict[str, str] = field(default_factory=dict)  # the text of each line that ran
    files: dict[str, list[str]] = field(default_factory=dict)  # all lines of the user's files of which some ran
    cut_short: bool = False  # by the limit on its length
    last_step: int = 0  # the position at which that begins

    def __getitem__(self, position: int) -> Entry:
        return self.entries[position]

    def add(self, entry: Entry) -> int:
        self.entries.append(entry)
        return len(self.entries) - 1

    def marked(self, role: Role) -> list[int]:
        return self.marks.get(role, [])

    def save(self, folder: Path) -> None:
        entries = []
        with (folder / "tape.bin").open("wb") as file:
            for entry in self.entries:
                entries.append(fields := fields_of(entry, leave_out="values"))
                if entry.values is not None:
                    fields["stored"] = file.tell(), len(entry.values), entry.values.dtype.name
                    file.write(np.ascontiguousarray(entry.values).data)
        (folder / "tape.json").write_text(json.dumps(vars(self) | {"entries": entries}))

    @staticmethod
    def load(folder: Path) -> "Tape":
        fields, numbers = json.loads((folder / "tape.json").read_text()), (folder / "tape.bin").read_bytes()
        tape = Tape(**fields | {"entries": []})
        for entry in fields["entries"]:
            if "stored" in entry:
                offset, count, dtype = entry.pop("stored")
                entry["values"] = np.frombuffer(numbers, dtype, count, offset)
            tape.add(Entry(**entry))
        return tape


def unmasked(values: Array) -> Array:
    """Spell every masked value as minus infinity."""
    return np.where(values <= _MASKED, -np.inf, values)


@lru_cache(1024)
def sample_places(size: int) -> NDArray[np.int64]:
    return np.sort(RandomState(size % 2**32).randint(size, size=SAMPLE, dtype=np.int64))
