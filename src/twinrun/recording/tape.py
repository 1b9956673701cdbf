"""A tape: the values that a stretch of a run computed, in order, each with the operation and the line that made it.

tape.json holds the entries, and tape.bin their numbers. Field names are keys on disk.
"""

import json
import math
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, BinaryIO, Literal, NamedTuple

import numpy as np
from numpy.random.mtrand import RandomState  # the original: the name in numpy.random gets wrapped
from numpy.typing import NDArray

from twinrun.recording.records import fields_of

Array = NDArray[Any]
Phase = Literal["python", "forward", "backward"]  # "forward" is any tensor operation outside a backward pass
# What a value is to the run. A result is whatever leaves torch: printed, saved, or turned into Python or NumPy values.
# An array is one of NumPy's that is printed or saved. Arrays stand in for results where a run has none.
# Kept are the tensors beside the trained weights, such as running statistics or an average of the weights.
Role = Literal["inputs", "targets", "loss", "gradient", "updated", "kept", "result", "array"]
# How a value came by its float64 shadow. One that is "given" is its own: it was drawn, or is older than the shadows, or
# came from outside torch. So is one that is "opaque", which was computed where no shadow could follow.
# One that is "single" comes from a custom kernel, which was given the shadows but may keep to float32 within.
Shadowing = Literal["", "computed", "single", "given", "opaque"]
READ = "read"  # the operation that gives a result out
HIDDEN_WRITE = "a write through a pointer"  # the operation of a line that changes a tensor where torch does not see it
READS = "count of "  # before a line's text, in a step's shadow sums: how many results the line gave out
COPIES = {"clone", "copy_", "_to_copy", "_unsafe_view", "lift_fresh"}
NUMBER = "number"  # the dtype of a plain Python number
SAMPLE = 256  # so many values are kept of a tensor that is not kept whole
PIECE = 2**17  # values that are measured at once. A piece and its temporaries stay in a CPU's cache
MOST_OPERATIONS = 30_000  # of one step, or of a script that never trains
MASKED = -1e8  # attention masks use any huge negative number for minus infinity
_NUMBERS = ("sums", "nans", "infinities", "is_ordinary", "checksum", "values", "projection")
_SIGNS = RandomState(0).choice(np.array([-1.0, 1.0]), 2**19)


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
    is_ordinary: bool = False  # it is known that all its numbers are finite, and that none is a mask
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
    projection: float | None = None  # of one that is not kept whole: the sum of its values with random signs
    name: str = ""  # of the variable, weight or buffer that holds it, where the tape did not see it made
    written_in: int = 0  # for such a value, the step of its last write, if that was watched. `location` is then there
    definition: str = ""  # where the custom kernel that makes it is defined
    code: int = 0  # a checksum of that kernel's source
    onnx_node: str = ""  # the name of the one that makes it
    in_custom_backward: bool = False
    autocast: str = ""  # for a cast under autocast, where that was switched on
    kernel_type: str = ""  # a narrower type than its own that a flag allows its kernel, as "tf32"
    shadowing: Shadowing = ""
    shadow: "Entry | None" = None  # only its numbers count. None if they are the value's own
    error: float = 0.0  # the distance from the shadow, as a share of the longer of the two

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

    @property
    def is_fused_attention(self) -> bool:
        return self.operation.startswith("_scaled_dot_product_")

    def exact(self) -> "Entry":
        """Return the entry with its shadow's numbers in place of its own."""
        if self.shadow is None:
            return self
        is_cast = self.operation in COPIES and len(self.inputs) == 1 and "float" in self.dtype
        entry = replace(self, rearranges=self.rearranges or is_cast, shadow=None)
        entry.take_numbers(self.shadow)
        return entry

    def take_array(self, array: Array, whole: bool) -> None:
        """Fill in the shape, the type and the numbers. Half precision becomes float32, as it does for a tensor."""
        self.shape = list(array.shape)
        self.dtype = array.dtype.name
        flat = array.astype(np.float32 if array.dtype == np.float16 else array.dtype.name, order="C").ravel()
        whole = whole or flat.size <= SAMPLE
        self.values = flat if whole else flat[sample_places(flat.size)]
        self.measure((flat[start : start + PIECE] for start in range(0, flat.size, PIECE)), projected=not whole)

    def take_numbers(self, other: "Entry") -> None:
        for name in _NUMBERS:
            setattr(self, name, getattr(other, name))

    def measure(self, pieces: Iterable[Array], projected: bool = False) -> None:
        """Work out the sums from all the values, which come in flat pieces."""
        self.sums = [0.0, 0.0, 0.0]
        self.is_ordinary = True
        for number, piece in enumerate(pieces):
            self.checksum = zlib.crc32(np.ascontiguousarray(piece).data, self.checksum)
            numbers = piece.astype(np.float64, copy=False)
            if len(numbers) and not MASKED < piece.min().item() <= piece.max().item() < math.inf:
                self.is_ordinary = False
                self.nans += int(np.isnan(numbers).sum())
                self.infinities += int(np.isinf(numbers).sum())
                numbers = np.where(np.isfinite(unmasked(numbers)), numbers, 0)
            if projected:
                self.projection = (self.projection or 0) + _dot(numbers, _signs(len(numbers), number))
            with np.errstate(over="ignore"):
                parts = _dot(numbers, numbers), np.abs(numbers).sum(), numbers.sum()
            self.sums = [total + float(part) for total, part in zip(self.sums, parts, strict=True)]


class Moment(NamedTuple):
    """What a model has returned, or a result, in a script that never trains. A few sums stand for its values."""

    series: str  # the line and the call within it
    dtype: str
    size: int
    length: float
    projection: float
    last_row: float  # its length. A model with a cache returns only this one


@dataclass
class Tape:
    entries: list[Entry] = field(default_factory=list)
    marks: dict[Role, list[int]] = field(default_factory=dict)
    numbers_read: dict[str, list[int]] = field(default_factory=dict)  # by each line of Python, when it last ran
    sources: dict[str, str] = field(default_factory=dict)  # the text of each line that ran
    files: dict[str, list[str]] = field(default_factory=dict)  # all lines of the user's files of which some ran
    cut_short: bool = False  # by the limit on its length
    last_step: int = 0  # the position at which that begins
    has_shadows: bool = False  # throughout that step
    shadow_sums: list[dict[str, float]] = field(default_factory=list)  # of each step that was shadowed but not taped
    moments: list[Moment] = field(default_factory=list)  # of the whole run, if they were asked for
    outruns_a_tape: bool = False  # that run, which was not taped, has more operations than a tape would hold

    def __getitem__(self, position: int) -> Entry:
        return self.entries[position]

    def add(self, entry: Entry) -> int:
        self.entries.append(entry)
        return len(self.entries) - 1

    def text_of(self, location: str) -> str:
        """Return the text of any line of the files that ran."""
        file, _, number = location.rpartition(":")
        return "".join(self.files.get(file, [])[int(number) - 1 :][:1]).strip()

    def marked(self, role: Role) -> list[int]:
        return self.marks.get(role, [])

    @property
    def has_fused_attention(self) -> bool:
        return any(entry.is_fused_attention for entry in self.entries)

    def exact(self) -> "Tape":
        """Return the tape as it would be without rounding."""
        return replace(self, entries=[entry.exact() for entry in self.entries])

    def save(self, folder: Path) -> None:
        offsets: dict[int, int] = {}
        with (folder / "tape.bin").open("wb") as file:
            entries = [_stored(entry, file, offsets) for entry in self.entries]
        (folder / "tape.json").write_text(json.dumps(vars(self) | {"entries": entries}))

    @staticmethod
    def load(folder: Path) -> "Tape":
        fields = json.loads((folder / "tape.json").read_text())
        file = folder / "tape.bin"
        numbers = np.memmap(file, mode="r") if file.stat().st_size else np.zeros(0, np.uint8)
        fields["entries"] = [_loaded(entry, numbers) for entry in fields["entries"]]
        fields["moments"] = [Moment(*moment) for moment in fields.get("moments", ())]
        return Tape(**fields)


def with_like_results(a: Tape, b: Tape) -> tuple[Tape, Tape]:
    """Where a run takes nothing out of torch or onnxruntime, the arrays that it prints or saves are its results."""
    if a.marked("result") and b.marked("result"):
        return a, b
    both_have_arrays = a.marked("array") and b.marked("array")

    def with_arrays(tape: Tape) -> Tape:
        is_needed = both_have_arrays or not tape.marked("result")
        return replace(tape, marks=tape.marks | {"result": tape.marked("array")}) if is_needed else tape

    return with_arrays(a), with_arrays(b)


def _stored(entry: Entry, file: BinaryIO, offsets: dict[int, int]) -> dict[str, Any]:
    """`offsets` has the arrays that are in the file already, by their id. A view shares that of its source."""
    fields = fields_of(entry, leave_out="values")
    if (values := entry.values) is not None:
        if id(values) not in offsets:
            file.write(bytes(-file.tell() % 8))  # NumPy is slow on numbers that are not aligned
            offsets[id(values)] = file.tell()
            file.write(np.ascontiguousarray(values).data)
        fields["stored"] = offsets[id(values)], len(values), values.dtype.name
    if entry.shadow:
        fields["shadow"] = _stored(entry.shadow, file, offsets)
    return fields


def _loaded(fields: dict[str, Any], numbers: Array) -> Entry:
    if "stored" in fields:
        offset, count, dtype = fields.pop("stored")
        fields["values"] = np.frombuffer(numbers.data, dtype, count, offset)
    if "shadow" in fields:
        fields["shadow"] = _loaded(fields["shadow"], numbers)
    return Entry(**fields)


def unmasked(values: Array) -> Array:
    """Spell every masked value as minus infinity."""
    return np.where(values <= MASKED, -np.inf, values)


def _dot(first: Array, second: Array) -> float:
    """Not by BLAS, whose threads would compete with the script's."""
    return float(np.einsum("i,i->", first, second))


def _signs(count: int, piece: int) -> Array:
    start = piece * 7919 % (len(_SIGNS) - count)  # each piece gets others
    return _SIGNS[start : start + count]


@lru_cache(1024)
def sample_places(size: int) -> NDArray[np.int64]:
    return np.sort(RandomState(size % 2**32).randint(size, size=SAMPLE, dtype=np.int64))
