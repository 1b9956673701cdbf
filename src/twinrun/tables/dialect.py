"""Find a text file's delimiter, and split its lines at it."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import groupby

from twinrun.settings import DataSettings
from twinrun.tables.cells import clean, is_value, split_unit, to_number

SPACE = " "  # stands for any run of spaces and tabs
ALIGNED = "  "  # a tab, or two spaces and more: single spaces then belong to the cells
_MARKS = ("\t", ";", "|", ",")
LONGEST_LINE = 4_000_000  # bytes
_SPACED_CELL = re.compile(r'"((?:[^"]|"")*)"(?!\S)|([^ \t\n]+)')


def split_lines(lines: Iterable[str], delimiter: str) -> Iterator[list[str]]:
    """Yield the cells of each record. Takes no more lines than a record has."""
    if delimiter == SPACE:
        return ([bare or quoted.replace('""', '"') for quoted, bare in _SPACED_CELL.findall(line)] for line in lines)
    if delimiter == ALIGNED:
        return ([cell.strip('"') for cell in re.split(r"[ \t]{2,}|\t", line.strip())] for line in lines)
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


def find_delimiter(lines: Sequence[str], settings: DataSettings) -> str:
    if settings.delimiter != "auto":
        return {"tab": "\t", "space": SPACE}.get(settings.delimiter, settings.delimiter)
    if declared := re.fullmatch(r'"?sep=(.)"?\s*', lines[0] if lines else ""):  # Excel's hint
        return declared[1]
    lines = [line for line in lines if line.strip()]
    lines = [line for line in lines if not line.startswith(("#", "```"))] or lines
    if _is_one_column(lines):
        return ";"
    # On a tie the first wins: decimal commas and spaces within cells can be as regular as a delimiter.
    fits = {delimiter: _fit(lines, delimiter) for delimiter in (*_MARKS, SPACE, ALIGNED)}
    if not settings.legacy and any(_outranks_spaces(lines, mark) for mark in _MARKS if fits[mark]):
        del fits[SPACE]
    best = max(fits, key=lambda delimiter: fits[delimiter])
    return best if fits[best] else ","


def _is_one_column(lines: Sequence[str]) -> bool:
    """Whether there is one name above numbers like 2,5 or 3 kg."""
    name, *cells = [clean(line[:2000]) for line in lines] or [""]
    numbers = cells if " " in name else [split_unit(cell)[0] for cell in cells]
    lone_name = not re.search(r"[,;\t|]", name) and not is_value(name)
    splittable = "," in "".join(cells) or numbers != cells
    return lone_name and splittable and all(to_number(cell, "comma") is not None for cell in numbers)


def _outranks_spaces(lines: Sequence[str], mark: str) -> bool:
    """Whether a mark splits most lines evenly, and is left over within a cell if they are split at their spaces.

    Between spaces, only a number or a quoted cell has a reason to hold it. In `+1 555 0100,0.5` it has none.
    """
    runs = (list(run) for count, run in groupby(lines, key=lambda line: _count_marks(line, mark)) if count)
    even = max(runs, key=len, default=[])
    bare_cells = (bare for line in even[:20] for _, bare in _SPACED_CELL.findall(line[:2000]))
    return 2 * len(even) > len(lines) and any(mark in cell and not is_value(clean(cell)) for cell in bare_cells)


def _count_marks(line: str, mark: str) -> int:
    """Count those outside quotes."""
    return "".join(line.split('"')[::2]).count(mark)


def _fit(lines: Sequence[str], delimiter: str) -> float:
    """Score a delimiter: the share of rows of the usual width, less the cells that it leaves unsplit."""
    rows: list[list[str]] = []
    with suppress(csv.Error):
        rows.extend(split_lines(lines, delimiter))
    body = rows[min(len(rows) // 2, 50) :]
    if not body or (width := Counter(map(len, body)).most_common(1)[0][0]) < 2:
        return 0
    regular = sum(len(row) == width for row in body) / len(body)
    cells = [clean(cell[:2000]) for row in body[:20] for cell in row[:500]]
    score = regular - sum(map(_is_unsplit, cells)) / len(cells)
    headed = any(len(row) == width and not re.search(r"\d", "".join(row)) for row in rows[:10])  # below a title
    score += 0.02 * (len(rows[0]) == width or headed)
    if delimiter in (SPACE, ALIGNED):  # any sentence has spaces, so they need numbers between them to win
        score -= 0.03 + 0.25 * (1 - sum(map(is_value, cells)) / len(cells))
    return max(score, 0.01)


def _is_unsplit(cell: str) -> bool:
    parts = [part for part in re.split(r"[\s;|,]+", cell) if part]
    return len(parts) > 1 and not is_value(split_unit(cell)[0]) and 2 * sum(map(is_value, parts)) >= len(parts)
