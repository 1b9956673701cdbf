"""A text file's data rows, in pieces for pandas: all of the table's width, and nothing else.

pandas alone would pad a short row in silence, and cannot say which line a row came from.
"""

import io
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import TextIO

import numpy as np
from numpy.typing import NDArray

from twinrun.data.cells import clean, is_value
from twinrun.data.dialect import ALIGNED, SPACE, split_lines
from twinrun.data.layout import Layout, Row, is_remark, is_rule
from twinrun.data.sheet import check_size
from twinrun.errors import TwinrunError
from twinrun.settings import DataSettings

_BLOCK, _PIECE = 2**20, 2**22  # characters: checked at a time, and parsed at a time
_PIECE_ROWS = 2000  # a parser's set-up grows with the table's width


class DataLines:
    def __init__(
        self, head: list[str], file: TextIO, path: Path, layout: Layout, delimiter: str, settings: DataSettings
    ) -> None:
        """`head` holds the lines that have been read from `file` already."""
        self.path, self.layout, self.delimiter, self.settings = path, layout, delimiter, settings
        self.separator = "\t" if delimiter in (SPACE, ALIGNED) or not delimiter.isascii() else delimiter
        self.skipped: dict[str, list[int]] = {}  # reason -> lines
        self._head, self._file = "".join(head[layout.first_line - 1 :]), file
        self._numbers: list[NDArray[np.int64]] = [np.zeros(0, np.int64)]
        self._footer: list[Row] = []  # lone words, which are footnotes if no data follows them
        self._number, self._rows = layout.first_line - 1, 0

    @property
    def line_numbers(self) -> NDArray[np.int64]:
        return np.concatenate(self._numbers)

    def pieces(self) -> Iterator[bytes]:
        """Yield whole rows, enough at a time to be worth a parser of their own."""
        blocks, begun_at = [], 0
        for block in self._blocks():
            blocks.append(block)
            if len(blocks) * _BLOCK >= _PIECE and self._rows - begun_at >= _PIECE_ROWS:
                yield b"".join(blocks)
                blocks, begun_at = [], self._rows
        if self._rows > begun_at or not self._rows:
            yield b"".join(blocks)

    def _blocks(self) -> Iterator[bytes]:
        while block := self._head + self._file.read(_BLOCK) + self._file.readline():
            self._head, block = "", block if block.endswith("\n") else block + "\n"
            data = block.encode()
            if count := self._count_plain_rows(data):
                numbers = np.arange(count) + self._number + 1
                self._number += count
            else:
                data, numbers = self._line_by_line(block)
            self._numbers.append(numbers)
            self._rows += len(numbers)
            check_size(self.path, self._rows * self.layout.width, self.settings)
            yield data
        if self._footer:
            self.skipped["notes below the table"] = [number for number, _ in self._footer]

    def _count_plain_rows(self, data: bytes) -> int:
        """Return the number of lines if all are plainly rows, else 0. Nearly every block passes, and at C's speed."""
        width, separator = self.layout.width, self.separator.encode()
        if self.separator != self.delimiter or self._footer:
            return 0
        octets = np.frombuffer(data, np.uint8)
        ends = np.flatnonzero(octets == ord("\n"))
        starts = np.concatenate([[0], ends[:-1] + 1])
        splits = octets == ord(separator)
        if b'"' in data:
            quoted = np.logical_xor.accumulate(octets == ord('"'))
            if quoted[ends].any():
                return 0
            splits &= ~quoted
        counter = np.uint8 if width < 256 else np.int64  # bytes add fastest, and the total shows if one wrapped around
        if np.count_nonzero(splits) != (width - 1) * len(ends):
            return 0
        if (np.add.reduceat(splits.view(np.uint8), starts, dtype=counter) != width - 1).any():
            return 0

        # A row of the right width may still be blank, a comment, or the header again.
        heading = (self.layout.header or ["#"])[0][:2].casefold() or "#"
        openers = {*separator, *b'#/ \n"\xef', heading.encode()[0], heading.upper().encode()[0]}
        suspects = np.flatnonzero(np.isin(octets[starts], list(openers)))
        blank = f' "\ufeff{self.separator}'
        for start, end in zip(starts[suspects].tolist(), ends[suspects].tolist(), strict=True):
            line = data[start:end].decode().lstrip(blank)
            if not line or line[:2].casefold().startswith((heading, "#", "//")):
                return 0
        return len(ends)

    def _line_by_line(self, block: str) -> tuple[bytes, NDArray[np.int64]]:
        lines, rows, numbers = iter(io.StringIO(block)), [], []
        for line in lines:
            self._number += 1
            start = self._number
            taken = [line]
            record = next(split_lines(chain([line], self._more(chain(lines, self._file), taken)), self.delimiter))
            if len(taken) > 1 and self._are_rows(taken, record):
                raise TwinrunError(
                    f"Line {start} of {self.path.name} opens a quote that swallows the rows down to line "
                    f"{self._number}. Remove the stray quotation marks; write out what a ditto mark stands for."
                )
            if (cells := self._inspect(record, start)) is not None:
                if self._footer:
                    raise self._wrong_length(*self._footer[0])
                rows.append(self.separator.join(map(self._quoted, cells)) + "\n")
                numbers.append(start)
        return "".join(rows).encode(), np.array(numbers, np.int64)

    def _quoted(self, cell: str) -> str:
        return '"' + cell.replace('"', '""') + '"' if self.separator in cell or '"' in cell or "\n" in cell else cell

    def _more(self, lines: Iterator[str], taken: list[str]) -> Iterator[str]:
        """Yield the further lines of a quoted cell, and add them to `taken`."""
        start = self._number
        for line in lines:
            self._number += 1
            taken.append(line)
            yield line
        raise TwinrunError(f"Line {start} of {self.path.name} opens a quote that is never closed. Mend that line.")

    def _are_rows(self, lines: list[str], record: list[str]) -> bool:
        """Whether each line of a record would be a row like it, were there no quotes."""
        values = [at for at, cell in enumerate(record[: self.layout.width]) if is_value(clean(cell))]
        rows = [line.split(self.delimiter) for line in lines if line.strip()]
        alike = (len(row) == self.layout.width and all(is_value(clean(row[at])) for at in values) for row in rows)
        return bool(values) and all(alike)

    def _inspect(self, cells: list[str], number: int) -> list[str] | None:
        """Return a row's cells at the table's width, or None if it is no row of the table."""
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
