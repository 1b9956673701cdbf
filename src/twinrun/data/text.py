"""Read delimited text. pandas parses it, from a stream that holds the table's rows and nothing else."""

import csv
import io
import warnings
from array import array
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pandas as pd

from twinrun.data.cells import MISSING, Decimal, clean, decimal_votes
from twinrun.data.dialect import ALIGNED, SPACE, encodings_to_try, find_delimiter, split_lines
from twinrun.data.layout import SAMPLE_ROWS, Layout, Row, find_layout, is_remark
from twinrun.data.sheet import Hints, Sheet, check_size, name_key
from twinrun.errors import TwinrunError, listing
from twinrun.settings import DataSettings


def read_text(path: Path, settings: DataSettings, hints: Hints) -> Sheet:
    csv.field_size_limit(2**30)
    for encoding in encodings_to_try(path) if settings.encoding == "auto" else [settings.encoding]:
        with suppress(UnicodeError), path.open(encoding=encoding) as file:
            sheet = _read(file, path, settings, hints)
            if encoding == "cp1252" != settings.encoding:
                sheet.notes.append("not UTF-8, so read as cp1252; set data.encoding if names look wrong")
            return sheet
    raise TwinrunError(f"{path.name} is not {encoding} text. Set data.encoding, or save it as UTF-8.")


def _read(file: Iterator[str], path: Path, settings: DataSettings, hints: Hints) -> Sheet:
    head = list(islice(file, SAMPLE_ROWS))
    delimiter = find_delimiter(head, settings.delimiter)
    sample = [(line, [clean(cell) for cell in cells]) for line, cells in _numbered(head, delimiter)]
    layout = find_layout([row for row in sample if not _is_excel_hint(row, head)], path.name, settings, hints)
    if len(head) == SAMPLE_ROWS:
        line_bytes = sum(map(len, head)) / len(head)
        check_size(path, int(0.5 * layout.width * path.stat().st_size / line_bytes), settings)  # surely, at least

    body = [cells for line, cells in sample if line >= layout.first_line and not layout.repeats_header(cells)]
    decimal = _decimal_mark(body, delimiter, path, settings, hints)
    keep = set(map(name_key, hints.text))
    as_text = [
        index
        for index, name in enumerate(layout.names)
        if (name_key(name) in keep or str(index) in keep)
        or any(_would_be_changed(cells[index]) for cells in body if index < len(cells))
    ]
    rows = _Rows(path, layout, delimiter, settings)
    lines = rows.filter(islice(chain(head, file), layout.first_line - 1, None))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", pd.errors.DtypeWarning)  # a column of mixed types is sorted out later
        frame = pd.read_csv(
            _Stream(lines),
            sep=rows.separator,
            names=range(layout.width),
            decimal="," if decimal == "comma" and rows.separator != "," else ".",
            dtype=dict.fromkeys(range(layout.width) if (decimal, delimiter) == ("comma", ",") else as_text, object),
            keep_default_na=False,
            na_values=[spelling for word in MISSING for spelling in (word, word.upper())] + ["NaN"],
            skipinitialspace=True,
            skip_blank_lines=False,
        )
    columns = [series.to_numpy() for _, series in frame.items()]
    notes = layout.notes + [f"skipped {what} (line {listing(map(str, at), 3)})" for what, at in rows.skipped.items()]
    if decimal == "comma":
        notes.append("numbers have a decimal comma")
    return Sheet(path, layout.names, columns, np.array(rows.lines), layout.header is not None, decimal, notes)


class _Rows:
    """Passes on a table's rows, each of the full width. pandas alone would pad a short row in silence."""

    def __init__(self, path: Path, layout: Layout, delimiter: str, settings: DataSettings) -> None:
        self.path, self.layout, self.delimiter, self.settings = path, layout, delimiter, settings
        self.separator = "\t" if delimiter in (SPACE, ALIGNED) or not delimiter.isascii() else delimiter
        self.lines = array("q")
        self.skipped: dict[str, list[int]] = {}
        self._footer: list[Row] = []  # lone words, which are footnotes if no data follows them
        self._number = layout.first_line - 1

    def filter(self, lines: Iterator[str]) -> Iterator[str]:
        separator, gaps = self.separator, self.layout.width - 1
        regular = separator == self.delimiter and gaps > 0
        # A line that starts like this may be blank, a comment or the header again, and gets a closer look.
        heading = (self.layout.header or [""])[0][:3]
        suspect = (separator, "#", "/", " ", "\ufeff", *({heading, heading.lower(), heading.upper()} - {""}))
        most = self.settings.max_cells // self.layout.width
        for line in lines:
            self._number += 1
            start = self._number
            if not regular or line.count(separator) != gaps or '"' in line or line.startswith(suspect):
                cells = self._inspect(next(split_lines(chain([line], self._more(lines, start)), self.delimiter)), start)
                if cells is None:
                    continue
                line = separator.join(
                    '"' + c.replace('"', '""') + '"' if _needs_quotes(c, separator) else c for c in cells
                )
                line += "\n"
            if self._footer:
                raise self._wrong_length(*self._footer[0])
            self.lines.append(start)
            if len(self.lines) > most:
                check_size(self.path, len(self.lines) * self.layout.width, self.settings)
            yield line
        for number, _ in self._footer:
            self.skipped.setdefault("notes below the table", []).append(number)

    def _more(self, lines: Iterator[str], start: int) -> Iterator[str]:
        """Yield the further lines of a quoted cell."""
        for line in lines:
            self._number += 1
            yield line
        raise TwinrunError(f"Line {start} of {self.path.name} opens a quote that is never closed. Mend that line.")

    def _inspect(self, cells: list[str], number: int) -> list[str] | None:
        """Return a row's cells at the table's width, or None if it is no row of the table."""
        width, first = self.layout.width, clean(cells[0]) if cells else ""
        if not first and not any(map(clean, cells)):
            return None
        while len(cells) > width and not cells[-1].strip():
            cells.pop()
        if reason := self._reason_to_skip(cells, first):
            self.skipped.setdefault(reason, []).append(number)
            return None
        named = max((at + 1 for at, name in enumerate(self.layout.header or []) if name), default=width)
        if named <= len(cells) <= width or (len(cells) < width and self.settings.bad_lines == "pad"):
            return cells + [""] * (width - len(cells))
        if len(cells) == 1 and " " in first and first[0].isalpha():
            self._footer.append((number, cells))
            return None
        raise self._wrong_length(number, cells)

    def _reason_to_skip(self, cells: list[str], first: str) -> str | None:
        header, fits = self.layout.header, len(cells) == self.layout.width
        if header and first.casefold() == header[0].casefold() and self.layout.repeats_header([*map(clean, cells)]):
            return "the header's repeats"
        if is_remark([first]) and (not fits or first.startswith(("# ", "// ", "```"))):
            return "comments"
        return "lines of the wrong length" if not fits and self.settings.bad_lines == "skip" else None

    def _wrong_length(self, number: int, cells: list[str]) -> TwinrunError:
        pad = ", or data.bad_lines=pad to take the rest as missing" if len(cells) < self.layout.width else ""
        return TwinrunError(
            f"Line {number} of {self.path.name} has {len(cells)} fields, where the table has {self.layout.width}. "
            f"Mend it, or set data.bad_lines=skip{pad}. If the columns were split wrongly, set data.delimiter."
        )


class _Stream(io.TextIOBase):
    def __init__(self, lines: Iterator[str]) -> None:
        self.lines = lines

    def read(self, size: int | None = -1) -> str:
        return "".join(islice(self.lines, 2000))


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


def _needs_quotes(cell: str, separator: str) -> bool:
    return separator in cell or '"' in cell or "\n" in cell


def _would_be_changed(cell: str) -> bool:
    """pandas would turn TRUE into True, and the label 007 into 7."""
    return cell.casefold() in ("true", "false") or (len(cell) > 1 and cell[0] == "0" and cell.isdecimal())


def _decimal_mark(
    rows: Iterable[list[str]], delimiter: str, path: Path, settings: DataSettings, hints: Hints
) -> Decimal | None:
    if settings.decimal != "auto":
        return settings.decimal
    votes = decimal_votes(chain.from_iterable(rows))
    if "point" in votes:  # a column with commas after all is then read by its own evidence
        return "point"
    if "comma" in votes:
        return "comma"
    if "either" not in votes:
        return None
    if hints.decimal or ("." in votes["either"] and delimiter != ";"):
        return hints.decimal or "point"
    raise TwinrunError(
        f"In {path.name}, the mark in {votes['either']!r} may start decimals or separate thousands. "
        "Set data.decimal=point or data.decimal=comma, for the mark that starts decimals."
    )
