"""Parse the data rows of a text file, below its header.

A record is one row as the file has it, which may span lines within quotes. pyarrow splits all records. Those with the
wrong number of cells ("ragged"), or that begin like a comment, a rule or the header, are then checked one by one.
"""

import csv
import io
import re
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

from twinrun.errors import TwinrunError
from twinrun.settings import DataSettings
from twinrun.tables.cells import MISSING, clean, is_value
from twinrun.tables.dialect import ALIGNED, LONGEST_LINE, SPACE, split_lines
from twinrun.tables.layout import Layout, Row, is_remark, is_rule

NULL_SPELLINGS = [spelling for word in MISSING for spelling in (word, word.upper())] + ["NaN"]


@dataclass
class Records:
    name: str
    data: bytes  # UTF-8
    offsets: NDArray[np.int64]  # where each line starts in `data`, and where the last one ends
    layout: Layout
    delimiter: str
    settings: DataSettings
    skipped: dict[str, list[int]] = field(default_factory=dict)  # reason -> lines

    def read(self, types: list[pa.DataType], mark: str) -> tuple[list[pa.ChunkedArray], NDArray[np.int64]]:
        """Return the columns and each row's line number. If any cell does not fit `types`, all columns are text."""
        table, ragged = self._parse([pa.string(), *types[1:]], mark)
        regular = np.delete(np.arange(len(table) + len(ragged)), list(ragged))  # each row's record index
        lines = self._first_lines(table, regular, ragged)
        # A row of the right width may still be blank, a rule, a comment or the header again, or span lines.
        heading = (self.layout.header or ["#"])[0][:3].partition(" ")[0] or "#"
        suspect_start = rf"^[\s\pZ\pC]*($|[#/`=|:]|[-+][-+]|{re.escape(heading)})"
        suspect = pc.match_substring_regex(table[0], suspect_start, ignore_case=True).to_numpy()
        suspect |= (np.diff(lines)[regular] > 1) | (regular == len(lines) - 2)  # the last may leave a quote open
        source = np.full(len(lines) - 1, -1)  # each record's row in the table, if it is kept
        source[regular] = np.arange(len(table))
        padded: list[list[str]] = []
        footer: list[Row] = []  # one-cell sentences, which are footnotes if no data follows them
        for at in sorted([*ragged, *regular[suspect].tolist()]):
            if (row := self._as_row(self._cells(lines[at], lines[at + 1]), int(lines[at]), footer)) is None:
                source[at] = -1
            elif at in ragged:
                source[at] = len(table) + len(padded)
                padded.append(row)
        source, lines = source[source >= 0], lines[:-1][source >= 0]
        if footer:
            if len(lines) and lines[-1] > footer[0][0]:
                raise self._wrong_length(*footer[0])
            self.skipped["notes below the table"] = [number for number, _ in footer]
        if padded:
            table = pa.concat_tables([table, pa.table(list(zip(*padded, strict=True)), schema=table.schema)])
        in_order = (source == np.arange(len(source))).all()
        return (table[: len(source)] if in_order else table.take(source)).columns, lines

    def _parse(self, types: list[pa.DataType], mark: str) -> tuple[pa.Table, dict[int, int]]:
        """Return the records of the table's width, and for each ragged one its index and its number of lines."""
        separator, body = self.delimiter, memoryview(self.data)[self.offsets[self.layout.first_line - 1] :]
        quoted = b'"' in self.data
        # pyarrow needs a one-byte delimiter, with no space before a quote. Other files are rewritten with tabs.
        spaced_quotes = quoted and f'{separator} "'.encode() in self.data
        if spaced_quotes or separator in (SPACE, ALIGNED) or not separator.isascii():
            separator, rewritten = "\t", io.StringIO()
            records = split_lines(map(bytes.decode, io.BytesIO(body)), self.delimiter)
            csv.writer(rewritten, delimiter=separator, lineterminator="\n").writerows(records)
            body = memoryview(rewritten.getvalue().encode())
        names, ragged, batches = [str(at) for at in range(len(types))], {}, []
        reading = pyarrow.csv.ReadOptions(block_size=LONGEST_LINE + 1, column_names=names)
        parsing = pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=quoted, ignore_empty_lines=False)
        typed = pyarrow.csv.ConvertOptions(
            column_types=dict(zip(names, types, strict=True)), null_values=NULL_SPELLINGS, decimal_point=mark
        )
        with suppress(pa.ArrowInvalid):
            return pyarrow.csv.read_csv(pa.py_buffer(body), reading, parsing, typed), {}

        def set_aside(row: pyarrow.csv.InvalidRow) -> str:
            ragged[row.number - 1] = row.text.count("\n") + 1
            return "skip"

        reading.use_threads, parsing.invalid_row_handler = False, set_aside  # threads do not know a row's number
        as_text = pa.schema((name, pa.string()) for name in names)
        with suppress(pa.ArrowInvalid):  # a quote is never closed, which `_first_lines` reports
            untyped = pyarrow.csv.ConvertOptions(column_types=as_text)
            batches.extend(pyarrow.csv.open_csv(pa.py_buffer(body), reading, parsing, untyped))
        return pa.Table.from_batches(batches, as_text), ragged

    def _first_lines(self, table: pa.Table, regular: NDArray[np.int64], ragged: dict[int, int]) -> NDArray[np.int64]:
        """Return the line on which each record starts, and the one after the last."""
        line_counts, total = np.ones(len(table) + len(ragged), np.int64), len(self.offsets) - self.layout.first_line
        if len(line_counts) < total:
            texts = (column for column in table.columns if column.type == pa.string())
            line_counts[regular] += sum(pc.count_substring(column, "\n").to_numpy() for column in texts)
            line_counts[list(ragged)] = list(ragged.values())
        lines = np.append(0, line_counts.cumsum()) + self.layout.first_line
        if line_counts.sum() < total:
            raise self._open_quote(lines[-1])
        return np.asarray(np.minimum(lines, len(self.offsets)))

    def _cells(self, first: int, end: int) -> list[str]:
        """Split the record on the lines from `first` up to `end`.

        Refuse it if its quotes look like a mistake: they are never closed, or each line within them is a whole row.
        """
        text = self.data[self.offsets[first - 1] : self.offsets[end - 1]].decode()
        (cells, *following), width = split_lines([text, "\n"], self.delimiter), self.layout.width
        if not following:
            raise self._open_quote(first)
        if end - first > 1 and (values := [at for at, cell in enumerate(cells[:width]) if is_value(clean(cell))]):
            rows = [line.split(self.delimiter) for line in text.split("\n") if line.strip()]
            if all(len(row) == width and all(is_value(clean(row[at])) for at in values) for row in rows):
                raise TwinrunError(
                    f"Line {first} of {self.name} opens a quote that swallows the rows down to line {end - 1}. "
                    "Remove the stray quotation marks; write out what a ditto mark stands for."
                )
        return cells

    def _as_row(self, cells: list[str], number: int, footer: list[Row]) -> list[str] | None:
        """Return a record's cells, padded to the table's width, or None to skip it. A footnote joins `footer`."""
        width, first = self.layout.width, clean(cells[0]) if cells else ""
        if not first and not any(map(clean, cells)) and not len(cells) == width == 1:  # "" is one missing value
            if max(len(cells), 1) == width:
                self.skipped.setdefault("empty rows", []).append(number)
            return None
        if is_rule(cells):
            return None
        while len(cells) > width and not cells[-1].strip():
            cells.pop()
        if reason := self._reason_to_skip(cells, first):
            self.skipped.setdefault(reason, []).append(number)
            return None
        named = max((at + 1 for at, name in enumerate(self.layout.header or []) if name), default=width)
        if named <= len(cells) <= width or (len(cells) < width and self.settings.bad_lines == "pad"):
            return cells + [""] * (width - len(cells))
        if len(cells) == 1 and " " in first and first.lstrip("(*")[:1].isalnum() and not first[0].isdigit():
            footer.append((number, cells))
            return None
        raise self._wrong_length(number, cells)

    def _reason_to_skip(self, cells: list[str], first: str) -> str | None:
        header, fits = self.layout.header, len(cells) == self.layout.width
        if header and first.casefold() == header[0].casefold() and self.layout.repeats_header([*map(clean, cells)]):
            return "the header's repeats"
        if is_remark([first]) and (not fits or first.startswith(("# ", "// ", "```"))):
            return "comments"
        return "lines of the wrong length" if not fits and self.settings.bad_lines == "skip" else None

    def _open_quote(self, number: int) -> TwinrunError:
        return TwinrunError(f"Line {number} of {self.name} opens a quote that is never closed. Mend that line.")

    def _wrong_length(self, number: int, cells: list[str]) -> TwinrunError:
        pad = ", or data.bad_lines=pad to take the rest as missing" if len(cells) < self.layout.width else ""
        return TwinrunError(
            f"Line {number} of {self.name} has {len(cells)} fields, where the table has {self.layout.width}. "
            f"Mend it, or set data.bad_lines=skip{pad}. If the columns were split wrongly, set data.delimiter."
        )
