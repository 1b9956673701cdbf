"""Read a table that a script wrote, with every cell as text, so that nothing is guessed away."""

import csv
import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from twinrun.common.trees import walk
from twinrun.stored.tensor_files import reading

Table = dict[str, list[str]]  # the columns by name. A file with no header has the names "1", "2" and so on

NUMBER = re.compile(r"\s*[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan|inf(inity)?)\s*", re.IGNORECASE | re.ASCII)
_DELIMITERS = {".csv": ",", ".tsv": "\t"}
_OF_NUMBERS = (".txt", ".dat")


def read_table(path: Path) -> Table | None:
    """Return None if the file holds no table, as a log or a config does not."""
    with reading(path):
        if path.suffix in _DELIMITERS:
            return _read_delimited(path)
        if path.suffix in _OF_NUMBERS:
            return _read_plain(path)
        if path.suffix == ".jsonl":
            return _of_records(json.loads(line) for line in path.read_bytes().splitlines() if line.strip())
        if path.suffix == ".json":
            return _read_json(path)
        if path.suffix in (".parquet", ".feather"):
            return _read_arrow(path)
    return None


def _text_of(path: Path) -> str:
    return path.read_text(encoding="utf-8-sig", errors="surrogateescape")


def _read_delimited(path: Path) -> Table:
    lines = _text_of(path).split("\n")
    rows = [row for row in csv.reader((line + "\n" for line in lines), delimiter=_DELIMITERS[path.suffix]) if row]
    if all(len(row) == 1 for row in rows):  # np.savetxt puts spaces between its numbers, whatever the file's name
        return _read_plain(path, words_too=False) or _of_rows(rows)
    return _of_rows(rows)


def _read_plain(path: Path, words_too: bool = True) -> Table | None:
    """Lines of numbers are a table, and so are lines of one word, such as a label. Sentences are a log."""
    lines = [line for line in _text_of(path).split("\n") if line.strip() and not line.startswith("#")]
    rows = [re.split(r"[\s,;]+", line.strip()) for line in lines]
    are_numbers = all(NUMBER.fullmatch(cell) for row in rows for cell in row)
    are_words = words_too and all(len(row) == 1 for row in rows)
    if rows and (are_numbers or are_words):
        return _columns([], rows)
    return None


def _of_rows(rows: list[list[str]]) -> Table:
    if len(rows) > 1 and _is_header(rows[0], rows[1:]):
        return _columns(rows[0], rows[1:])
    return _columns([], rows)


def _is_header(first: list[str], rest: list[list[str]]) -> bool:
    """A header has words that do not recur below them, and no number but a column's own."""
    words = {index: cell for index, cell in enumerate(first) if cell and not cell.isdigit()}
    recur = any(row[index : index + 1] == [word] for row in rest for index, word in words.items())
    return bool(words) and not recur and not any(map(NUMBER.fullmatch, words.values()))


def _columns(header: list[str], rows: list[list[str]]) -> Table:
    table: Table = {}
    for index in range(max(map(len, [header, *rows]))):
        name = header[index] if index < len(header) else str(index + 1)
        while name in table:
            name += "'"
        table[name] = [row[index] if index < len(row) else "" for row in rows]
    return table


def _read_json(path: Path) -> Table | None:
    """A list is a table. Of an object, which may be a config, only the lists of numbers and of records are."""
    document = json.loads(path.read_bytes())
    if isinstance(document, list):
        return _of_records(document)
    table: Table = {}
    if isinstance(document, dict):
        for key, value in document.items():
            if isinstance(value, list) and not any(isinstance(item, str) for item in value):
                table |= _of_records({key: item} for item in value)
    return table or None


def _read_arrow(path: Path) -> Table:
    import pyarrow.feather
    import pyarrow.parquet

    read = pyarrow.parquet.read_table if path.suffix == ".parquet" else pyarrow.feather.read_table
    return _of_records(read(path).to_pylist())


def _of_records(records: Iterable[Any]) -> Table:
    rows = [{name or "1": str(cell) for name, cell in walk(record)} for record in records]
    names = dict.fromkeys(name for row in rows for name in row)
    return {name: [row.get(name, "") for row in rows] for name in names}
