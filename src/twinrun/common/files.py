"""Write files atomically, read versioned documents, and claim output folders."""

import csv
import itertools
import json
import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Any, TextIO, TypeVar

import yaml
from filelock import FileLock, Timeout
from pydantic import TypeAdapter, ValidationError

from twinrun.errors import TwinrunError, shortage

T = TypeVar("T")
_LOCK = ".lock"
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_adapter: Callable[[type], TypeAdapter[Any]] = cache(TypeAdapter)


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a path to write to, which replaces `path` only once the block has succeeded."""
    draft = path.with_name(f".{path.name}.tmp")  # a sibling: renaming is atomic only within a filesystem
    try:
        yield draft
        draft.replace(path)
    except OSError as error:
        error.filename = error.filename or str(path)  # a failed write does not name its file
        raise
    finally:
        draft.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    with atomic(path) as draft:
        draft.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode(errors="backslashreplace"))


def plain(value: object) -> Any:
    """Return a dataclass as dicts, lists and scalars."""
    return _adapter(type(value)).dump_python(value, mode="json")


def to_json(value: object) -> str:
    """Return strict JSON: what is not a finite number becomes null."""
    finite = json.loads(json.dumps(plain(value)), parse_constant=lambda _: None)
    return json.dumps(finite, indent=1) + "\n"


def read_document(path: Path, kind: type[T], newest: int) -> T:
    """Read a JSON or YAML file whose `format` field is at most `newest`."""
    try:
        text = path.read_text(encoding="utf-8")
        document = yaml.safe_load(text) if path.suffix == ".yaml" else json.loads(text)
        if (version := document["format"]) <= newest:
            return TypeAdapter(kind).validate_python(document)
    except FileNotFoundError:
        raise TwinrunError(f"{path} is missing. Restore it from a copy, or run again.") from None
    except (ValueError, KeyError, TypeError, TwinrunError, yaml.YAMLError) as error:
        reason = error.errors()[0]["msg"] if isinstance(error, ValidationError) else "it is cut short, or was edited"
        raise TwinrunError(f"{path} is damaged ({reason}). Restore it from a copy, or run again.") from None
    raise TwinrunError(f"{path} has format {version}, from a newer twinrun. Upgrade twinrun.")


def from_json(text: str, kind: type[T]) -> T | None:
    """Return None if the text is of another kind."""
    try:
        value: T = _adapter(kind).validate_json(text)
    except ValidationError:
        return None
    return value


def write_csv(stream: TextIO, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write CSV in which text that a spreadsheet would run as a formula stays text."""

    def harmless(cell: object) -> object:
        risky = isinstance(cell, str) and cell.lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r"))
        return f"'{cell}" if risky and not _NUMBER.fullmatch(str(cell)) else cell

    writer = csv.writer(stream, lineterminator="\n")
    writer.writerows(map(harmless, row) for row in itertools.chain([header], rows))


def save_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with atomic(path) as draft, draft.open("w", encoding="utf-8", newline="") as stream:
        write_csv(stream, header, rows)


def make_folder(folder: Path, *, numbered: bool = False) -> Path:
    """Create a folder. With `numbered`, never take one that exists: add -2, -3, ... to the name."""
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        for number in itertools.count(1):
            chosen = folder if number == 1 else folder.with_name(f"{folder.name}-{number}")
            try:
                chosen.mkdir(exist_ok=not numbered)
                break
            except FileExistsError:
                if not numbered:
                    raise
    except OSError as error:
        raise _unwritable(folder, error) from None
    return chosen


def output_folder(chosen: str | os.PathLike[str] | None, command: str) -> Path:
    """Create the folder that the user chose, or else a new one under outputs/."""
    if chosen is not None:
        return make_folder(Path(chosen))
    return make_folder(Path("outputs", f"{datetime.now():%Y-%m-%d_%H-%M-%S}_{command}"), numbered=True)


def require_empty(folder: Path, *ignored: str) -> None:
    if taken := [path.name for path in folder.iterdir() if path.name not in (_LOCK, *ignored)]:
        raise TwinrunError(
            f"{folder} is not empty: it holds {taken[0]}, and nothing is overwritten. Choose another folder with --out."
        )


def require_absent(folder: Path, patterns: Sequence[str], option: str = "--out") -> None:
    """Refuse a folder that holds what a command is about to write. `option` is how the user chooses another."""
    if taken := [path.name for pattern in patterns for path in folder.glob(pattern)]:
        raise TwinrunError(f"{folder} already holds {taken[0]}, which this would overwrite. Choose another {option}.")


@contextmanager
def claim(folder: Path, check: Callable[[Path], None] | None = require_empty) -> Iterator[Path]:
    """Create a command's output folder if need be, and keep other twinrun processes out of it during the block.

    `check` runs under the lock, and raises if the command would overwrite something. It is None for a folder that
    is being continued. The system frees the lock if this process is killed.
    """
    lock = FileLock(make_folder(folder) / _LOCK, timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise TwinrunError(f"Another process is writing to {folder}. Wait for it, or use another folder.") from None
    except OSError as error:
        raise _unwritable(folder, error) from None
    try:
        if check:
            check(folder)
        yield folder
    finally:
        lock.release()


@contextmanager
def discarded_if_interrupted(folder: Path, *patterns: str) -> Iterator[None]:
    """After Ctrl-C, remove the matching subfolders that the block made, so that the same command can be run again.

    After an error they stay, for their logs.
    """
    before = set(folder.iterdir())
    try:
        yield
    except BaseException as error:
        if not isinstance(error, Exception):
            for path in {path for pattern in patterns for path in folder.glob(pattern)} - before:
                shutil.rmtree(path, ignore_errors=True)
        raise


def _unwritable(folder: Path, error: OSError) -> TwinrunError:
    reason = "a file is in the way" if isinstance(error, FileExistsError) else error.strerror
    advice = f"Cannot write to the folder {folder}: {reason}. Choose a folder that you can write to."
    return TwinrunError(shortage(error) or advice)
