"""Compare the results that two scripts wrote: their tensors, arrays and tables."""

import hashlib
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from twinrun.errors import TwinrunError, listing
from twinrun.stored.cells import Finding, compare_tables
from twinrun.stored.checkpoint import Checkpoint
from twinrun.stored.clocks import is_time
from twinrun.stored.configs import is_config
from twinrun.stored.findings import TensorDifference, Verdict, worst
from twinrun.stored.formats import holds_tensors, log_format, tensor_format
from twinrun.stored.table_files import Table, read_table
from twinrun.stored.tensor_files import UNNAMED, reading
from twinrun.stored.tensors import compare_tensors

Kind = Literal["tensors", "array", "table", "unreadable", "other"]
_HOLDS = {"tensors": "tensors", "array": "arrays", "table": "a table", "other": "no tensor, array or table"}

# Formats that hold results, and that would take their own code or another library to read.
_UNREADABLE = (".pkl", ".pickle", ".joblib", ".h5", ".hdf5", ".mat", ".xlsx", ".gz")
_TEXT_LOG = re.compile(r"(.*[\W_])?(logs?|stdout|stderr)([\W_].*)?\.txt", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True)
class FilePair:
    paths: tuple[str, str]
    verdict: Verdict
    message: str
    share: float  # of the values, roughly, that differ beyond rounding
    aside: str  # what only one side's file holds


@dataclass(frozen=True, kw_only=True)
class NotCompared:
    paths: tuple[str, str]
    reason: str


@dataclass(frozen=True, kw_only=True)
class WrittenFiles:
    pairs: list[FilePair]  # in A's order of writing
    not_compared: list[NotCompared]  # their bytes differ, and they could not be read. This is no pass
    only: tuple[list[str], list[str]]  # the results that only A wrote, and only B


@dataclass(frozen=True, kw_only=True)
class _Result:
    path: Path
    kind: Kind
    layout: frozenset[str]  # the names of its tensors or columns
    reason: str = ""  # why it is unreadable


def compare_written(
    folders: tuple[Path, Path], paths: tuple[Sequence[str], Sequence[str]], rounding: float = 0.0
) -> WrittenFiles:
    """`paths` are relative to each side's folder, and in their order of writing.

    `rounding` is the relative gap that counts as rounding, where that is more than the stored types allow.
    """
    a = _results(folders[0], paths[0])
    b = _results(folders[1], paths[1])
    # A path that holds results on one side is a pair even if the other side wrote something else there.
    for name in set(paths[0]) & set(paths[1]) & (a.keys() ^ b.keys()):
        for folder, results in zip(folders, (a, b), strict=True):
            if (folder / name).is_file():
                results.setdefault(name, _Result(path=folder / name, kind="other", layout=frozenset()))
    partners = _partners(a, b)
    pairs = []
    not_compared = []
    for name in dict.fromkeys(paths[0]):
        if name not in partners:
            continue
        names = (name, partners[name])
        try:
            found = _compare(a[name], b[partners[name]], rounding)
        except TwinrunError as error:
            not_compared.append(NotCompared(paths=names, reason=str(error)))
            continue
        if found:
            pairs.append(
                FilePair(
                    paths=names, verdict=found.verdict, message=found.sentence, share=found.share, aside=found.aside
                )
            )
    only_a = [name for name in a if name not in partners]
    only_b = [name for name in b if name not in partners.values()]
    return WrittenFiles(pairs=pairs, not_compared=not_compared, only=(only_a, only_b))


def _results(folder: Path, names: Sequence[str]) -> dict[str, _Result]:
    found = {name: _result(folder / name) for name in names}
    return {name: result for name, result in found.items() if result}


def _result(path: Path) -> _Result | None:
    if not path.is_file() or _is_bookkeeping(path):
        return None
    result = _read_result(path)
    if result and is_time(path.stem) and result.layout in ({UNNAMED}, {"1"}):  # one series, with no name but the file's
        return None
    return result


def _read_result(path: Path) -> _Result | None:
    try:
        if holds_tensors(path):
            kind: Kind = "array" if tensor_format(path) in ("npy", "npz") else "tensors"
            checkpoint = Checkpoint([path])
            if checkpoint.entries:
                return _Result(path=path, kind=kind, layout=frozenset(checkpoint.entries))
        if (table := _table(path)) is not None:
            return _Result(path=path, kind="table", layout=frozenset(table))
    except TwinrunError as error:
        return _Result(path=path, kind="unreadable", layout=frozenset([path.suffix]), reason=str(error))
    return None


def _is_bookkeeping(path: Path) -> bool:
    """A CSV with a `step` column may be a script's own table. Lightning's lies in a folder version_N."""
    if log_format(path) == "csv":
        return path.name == "metrics.csv" and path.parent.name.startswith("version_")
    if path.match("rng_state*.pth"):  # the Trainer's generators, which a script may never have seeded or used
        return True
    return log_format(path) is not None or is_config(path) or bool(_TEXT_LOG.fullmatch(path.name))


def _table(path: Path) -> Table | None:
    """A file of torch's that holds no tensor may hold lists of numbers, such as predictions."""
    if path.suffix in _UNREADABLE:
        raise TwinrunError(
            f"twinrun does not read {path.suffix} files. Save the values with torch or NumPy, or as CSV."
        )
    if not holds_tensors(path):
        return read_table(path)
    plain = Checkpoint([path]).plain[""]
    lists = {name: list(map(str, value)) for name, value in plain.items() if isinstance(value, list)}
    return lists or None


def _partners(a: dict[str, _Result], b: dict[str, _Result]) -> dict[str, str]:
    """Pair by path, and else in order. Files that hold the same names go first, in case one side writes more."""
    partners = {name: name for name in a if name in b}
    keys: tuple[Callable[[_Result], object], ...] = (lambda own: (own.kind, own.layout), lambda own: own.kind)
    for key in keys:
        free = [name for name in b if name not in partners.values()]
        for name in a:
            partner = next((other for other in free if key(b[other]) == key(a[name])), None)
            if name not in partners and partner is not None:
                partners[name] = partner
                free.remove(partner)
    return partners


def _compare(a: _Result, b: _Result, rounding: float) -> Finding | None:
    if _digest(a.path) == _digest(b.path):
        return Finding("identical", "The files are equal byte for byte.")
    if reason := a.reason or b.reason:
        raise TwinrunError(reason)
    if a.kind == b.kind == "table":
        return compare_tables(_table(a.path) or {}, _table(b.path) or {}, rounding)
    if {a.kind, b.kind} <= {"tensors", "array"}:
        return _compare_checkpoints(Checkpoint([a.path]), Checkpoint([b.path]), rounding)
    return Finding("different", f"A's file holds {_HOLDS[a.kind]}, and B's {_HOLDS[b.kind]}.")


def _digest(path: Path) -> bytes:
    """Not filecmp, which remembers its answer for as long as a file's size and time stay the same."""
    with reading(path), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def _compare_checkpoints(a: Checkpoint, b: Checkpoint, rounding: float) -> Finding | None:
    """Return None if both hold only times. A name with a dot is a module's, whatever its words."""
    times = [name for name in {**a.entries, **b.entries} if "." not in name and is_time(name)]
    for name in times:
        a.entries.pop(name, None)
        b.entries.pop(name, None)
    if not a.entries and not b.entries:
        return None
    found = compare_tensors(a, b, rounding)
    sentences = found.summary
    if times:
        sentences = [*sentences, f"Times do not count: {listing(times, 3)}."]
    paired = [own for own in found.differences if None not in own.names]
    alone = [own for own in found.differences if None in own.names]
    if sum(bool(own.names[0]) for own in alone) == len(a.entries):  # none has a counterpart
        return Finding("different", " ".join(sentences))
    size = sum(math.prod(entry.shape) for entry in a.entries.values())
    return Finding(
        verdict=worst(own.verdict for own in paired),
        sentence=" ".join(sentences),
        share=sum(_differing_values(own) for own in paired if own.verdict == "different") / (size or 1),
        aside=" ".join(sentence for sentence in sentences if sentence.startswith("Only ")),
    )


def _differing_values(difference: TensorDifference) -> int:
    return math.prod(difference.shapes[0] or ()) if difference.unequal is None else difference.unequal
