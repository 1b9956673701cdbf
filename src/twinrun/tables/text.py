"""Read delimited text: find its dialect and its header in the first lines, and then parse the rest."""

import csv
import io
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import chain, islice, zip_longest
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from bs4 import UnicodeDammit

from twinrun.common.cores import available_cores
from twinrun.errors import TwinrunError, listing
from twinrun.settings import DataSettings
from twinrun.tables.cells import Decimal, clean, decimal_votes
from twinrun.tables.dialect import LONGEST_LINE, find_delimiter, split_lines
from twinrun.tables.layout import SAMPLE_ROWS, Row, find_layout
from twinrun.tables.records import NULL_SPELLINGS, Records
from twinrun.tables.sheet import Cells, Hints, Sheet, check_size, name_key

MOST_COLUMNS = 200_000
_CODE = re.compile(r"0[\dxX]\w*")  # such as 007, which is not 7


def read_text(path: Path, settings: DataSettings, hints: Hints) -> Sheet:
    csv.field_size_limit(2**30)
    data, encoding = _load(path, settings)
    sizes = np.fromiter(map(len, io.BytesIO(data)), np.int64)
    if sizes.max() > LONGEST_LINE:
        raise TwinrunError(
            f"Line {sizes.argmax() + 1} of {path.name} has {sizes.max():,} bytes, and the limit is {LONGEST_LINE:,}. "
            "Give a table with one row on each line, or save it as Parquet."
        )
    head = [line.decode() for line in islice(io.BytesIO(data), SAMPLE_ROWS)]
    delimiter = find_delimiter(head, settings)
    sample = list(_sample(head, delimiter, path))
    is_excel_hint = head[0].lstrip('"').startswith("sep=")
    layout = find_layout(sample[is_excel_hint:], path.name, settings, hints)
    body = [cells for line, cells in sample if line >= layout.first_line and not layout.repeats_header(cells)]
    decimal, decimal_note = _decimal_mark(body, delimiter, path, settings, hints)

    named, mark = set(map(name_key, hints.text)), "," if decimal == "comma" else "."
    types = []  # None for a column that must stay as written
    for at, name in enumerate(layout.names):
        cells = [row[at] for row in body if at < len(row)]
        as_written = named & {name_key(name), str(at), str(at - layout.width)} or any(map(_CODE.fullmatch, cells))
        types.append(None if as_written else _narrow(pa.array(cells, pa.string()), mark).type)
    records = Records(path.name, data, np.append(0, sizes.cumsum()), layout, delimiter, settings)
    parsed, lines = records.read([kind or pa.string() for kind in types], mark)
    check_size(path, len(lines) * layout.width, settings)
    skipped = records.skipped
    gaps = NULL_SPELLINGS if settings.legacy else [""]  # among words, NA may be one
    with ThreadPoolExecutor(available_cores()) as pool:
        converted = pool.map(partial(_to_cells, mark=mark, gaps=gaps), parsed, types)
        del data, records, parsed  # each is as large as the table
        columns = list(converted)
    notes = layout.notes + [f"skipped {what} (line {listing(map(str, at), 3)})" for what, at in skipped.items()]
    notes += [decimal_note] if decimal_note else []
    if encoding == "cp1252" != settings.encoding:
        notes.append("not UTF-8, so read as cp1252; set data.encoding if names look wrong")
    has_header = layout.header is not None
    return Sheet(path, layout.names, columns, lines, has_header, decimal, notes, delimiter, gap_words=layout.gap_words)


def fewest_cells(text: bytes) -> int:
    """Estimate from below: at least half of the delimiters will end a cell."""
    return max(map(text.count, b",;\t|\n")) // 2


def _load(path: Path, settings: DataSettings) -> tuple[bytes, str]:
    """Return the text as UTF-8 with plain line ends, and the file's encoding."""
    with path.open("rb") as file:
        start = file.read(LONGEST_LINE)
    if len(start) == LONGEST_LINE and b"\n" in start:
        check_size(path, fewest_cells(start) * path.stat().st_size // len(start), settings)
    text, encoding = _decode(path, settings.encoding)
    return text.replace("\r\n", "\n").replace("\r", "\n").encode(), encoding


def _decode(path: Path, chosen: str) -> tuple[str, str]:
    """Return the text and its encoding. A byte-order mark, as UTF-16 has, comes before the listed encodings."""
    encodings = ["utf-8", "cp1252"] if chosen == "auto" else [chosen.lower()]
    # Latin-1 takes any bytes at all, so here it means "none of these", where the library would go on to guess.
    decoded = UnicodeDammit(path.read_bytes(), user_encodings=[*encodings, "latin-1"])
    text = str(decoded.unicode_markup)
    encoding = str(decoded.original_encoding)
    if (encoding == "latin-1" and encoding not in encodings) or "\0" in text[:2]:
        raise TwinrunError(
            f"{path.name} is not {' or '.join(encodings)} text. Set data.encoding, as to shift_jis or utf-16-le, "
            "or save it as UTF-8."
        )
    return text, encoding


def _sample(lines: list[str], delimiter: str, path: Path) -> Iterator[Row]:
    number = 1
    for cells in split_lines(lines, delimiter):
        if len(cells) > MOST_COLUMNS:
            raise TwinrunError(
                f"Line {number} of {path.name} has {len(cells):,} fields, and the limit is {MOST_COLUMNS:,}. "
                "Give a table with one row on each line, or fewer columns."
            )
        yield number, list(map(clean, cells))
        number += "".join(cells).count("\n") + 1


def _to_cells(column: pa.ChunkedArray, kind: pa.DataType | None, mark: str, gaps: list[str]) -> Cells:
    """`kind` is what the first rows suggest. A column of numbers arrives as text if the parser met trouble."""
    if column.type == pa.string() and kind not in (None, pa.string()):
        column = _narrow(column, mark)
    if column.type == pa.string():
        return _without(column, gaps).to_pandas().array
    return column.to_numpy()


def _without(text: pa.ChunkedArray, gaps: list[str]) -> pa.ChunkedArray:
    text = pc.ascii_ltrim(text, " ")
    return pc.if_else(pc.is_in(text, pa.array(gaps)), None, text)


def _narrow(text: pa.ChunkedArray, mark: str) -> pa.ChunkedArray:
    """Return numbers if every cell is a plain number or a gap, and else the text as it is."""
    bare = pc.ascii_rtrim(_without(text, NULL_SPELLINGS), " ")
    if mark == ",":  # a point then groups thousands, which is no plain number
        bare = pc.replace_substring(pc.replace_substring(bare, ".", "_"), ",", ".")
    for kind in (pa.int64(), pa.uint64(), pa.float64()):
        with suppress(pa.ArrowInvalid):
            bare[:SAMPLE_ROWS].cast(kind)  # a cast is slow to fail
            return bare.cast(kind)
    return text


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
