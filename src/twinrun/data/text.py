"""Read delimited text. pandas parses it, once the dialect and the header are known."""

import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import TextIO

from twinrun.data.cells import MISSING, Decimal, clean, decimal_votes
from twinrun.data.dialect import encodings_to_try, find_delimiter, split_lines
from twinrun.data.layout import SAMPLE_ROWS, Layout, Row, find_layout
from twinrun.data.lines import DataLines
from twinrun.data.parsing import parse_columns
from twinrun.data.sheet import Hints, Sheet, check_size, name_key
from twinrun.errors import TwinrunError, listing
from twinrun.settings import DataSettings

_PLAIN_NUMBER = re.compile(r"[-+]?[\d.,]+(?:[eE][-+]?\d+)?")


def read_text(path: Path, settings: DataSettings, hints: Hints) -> Sheet:
    csv.field_size_limit(2**30)
    for encoding in encodings_to_try(path) if settings.encoding == "auto" else [settings.encoding]:
        with suppress(UnicodeError), path.open(encoding=encoding) as file:
            sheet = _read(file, path, settings, hints)
            if encoding == "cp1252" != settings.encoding:
                sheet.notes.append("not UTF-8, so read as cp1252; set data.encoding if names look wrong")
            return sheet
    raise TwinrunError(f"{path.name} is not {encoding} text. Set data.encoding, or save it as UTF-8.")


def _read(file: TextIO, path: Path, settings: DataSettings, hints: Hints) -> Sheet:
    head = list(islice(file, SAMPLE_ROWS))
    delimiter = find_delimiter(head, settings.delimiter)
    sample = [(line, [clean(cell) for cell in cells]) for line, cells in _numbered(head, delimiter)]
    layout = find_layout([row for row in sample if not _is_excel_hint(row, head)], path.name, settings, hints)
    if len(head) == SAMPLE_ROWS:
        line_bytes = sum(map(len, head)) / len(head)
        check_size(path, int(0.5 * layout.width * path.stat().st_size / line_bytes), settings)  # surely, at least

    body = [cells for line, cells in sample if line >= layout.first_line and not layout.repeats_header(cells)]
    decimal, decimal_note = _decimal_mark(body, delimiter, path, settings, hints)
    rows = DataLines(head, file, path, layout, delimiter, settings)
    comma_twice = decimal == "comma" and rows.separator == ","  # pandas cannot have it for both
    text = range(layout.width) if comma_twice else _text_columns(body, layout, hints)
    columns = parse_columns(rows, text, "," if decimal == "comma" and not comma_twice else ".")
    notes = layout.notes + [f"skipped {what} (line {listing(map(str, at), 3)})" for what, at in rows.skipped.items()]
    notes += [decimal_note] if decimal_note else []
    return Sheet(path, layout.names, columns, rows.line_numbers, layout.header is not None, decimal, notes, delimiter)


def _numbered(lines: list[str], delimiter: str) -> Iterator[Row]:
    taken = 0

    def counted() -> Iterator[str]:
        nonlocal taken
        for line in lines:
            taken += 1
            yield line

    start = 1
    for cells in split_lines(counted(), delimiter):
        yield start, cells
        start = taken + 1


def _is_excel_hint(row: Row, head: list[str]) -> bool:
    return row[0] == 1 and head[0].lstrip('"').startswith("sep=")


def _text_columns(sample: list[list[str]], layout: Layout, hints: Hints) -> list[int]:
    """The columns that pandas must leave as written: it would turn TRUE into True, and the label 007 into 7."""

    def is_text(cell: str) -> bool:
        padded = len(cell) > 1 and cell[0] == "0" and cell.isdecimal()
        return padded or not (_PLAIN_NUMBER.fullmatch(cell) or cell.casefold() in MISSING)

    named = set(map(name_key, hints.text))
    return [
        index
        for index, name in enumerate(layout.names)
        if named & {name_key(name), str(index), str(index - layout.width)}
        or any(is_text(cells[index]) for cells in sample if index < len(cells))
    ]


def _decimal_mark(
    rows: list[list[str]], delimiter: str, path: Path, settings: DataSettings, hints: Hints
) -> tuple[Decimal | None, str]:
    """Return the mark, if the file uses one, and what to say about it."""
    if settings.decimal != "auto":
        return settings.decimal, ""
    if any("point" in decimal_votes(row) for row in rows):  # a column with commas is then read by its own evidence
        return "point", ""
    votes = decimal_votes(chain.from_iterable(rows))
    if "comma" in votes:
        return "comma", "numbers have a decimal comma"
    if "either" not in votes:
        return None, ""
    example = votes["either"]
    if hints.decimal and hints.delimiter == delimiter:
        return hints.decimal, f"read {example} with a decimal {hints.decimal}, as in training"
    if "." in example and delimiter != ";" and not any(map(_looks_grouped, zip_longest(*rows, fillvalue=""))):
        return "point", "" if delimiter == "," else f"read {example} with a decimal point; see data.decimal"
    raise TwinrunError(
        f"In {path.name}, the mark in {example!r} may start decimals or separate thousands. "
        "Set data.decimal=point or data.decimal=comma, for the mark that starts decimals."
    )


def _looks_grouped(column: tuple[str, ...]) -> bool:
    """Whether 1.200 stands beside 950, where three fixed decimals would have given 950.000."""
    return "either" in decimal_votes(column) and any(len(cell) == 3 and cell.isdecimal() for cell in column)
