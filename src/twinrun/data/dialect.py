"""How a text file is written: its encoding and its delimiter."""

import codecs
import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from twinrun.data.cells import clean, is_value, split_unit, to_number
from twinrun.errors import TwinrunError

SPACE = " "  # stands for any run of spaces and tabs
ALIGNED = "  "  # a tab, or two spaces and more: single spaces then belong to the cells
_BOMS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_SPACED_CELL = re.compile(r'"((?:[^"]|"")*)"(?!\S)|([^ \t\n]+)')


def encodings_to_try(path: Path) -> list[str]:
    """A BOM decides. Else it is UTF-8, or failing that cp1252, which detection libraries mistake."""
    with path.open("rb") as file:
        head = file.read(4096)
    for bom, encoding in _BOMS.items():
        if head.startswith(bom):
            return [encoding]
    if head.count(0) > len(head) / 3:
        return ["utf-16-le" if head[1::2].count(0) > head[::2].count(0) else "utf-16-be"]
    if head.startswith((b"\x1f\x8b", b"%PDF", b"\x89PNG", b"\x80\x04", b"\x93NUMPY")):
        raise TwinrunError(f"{path.name} is compressed, or not a table. Give a CSV, text, xlsx or Parquet file.")
    return ["utf-8-sig", "cp1252"]


def split_lines(lines: Iterable[str], delimiter: str) -> Iterator[list[str]]:
    """Yield the cells of each record. Takes no more lines than a record has."""
    if delimiter == SPACE:
        return ([bare or quoted.replace('""', '"') for quoted, bare in _SPACED_CELL.findall(line)] for line in lines)
    if delimiter == ALIGNED:
        return ([cell.strip('"') for cell in re.split(r"[ \t]{2,}|\t", line.strip())] for line in lines)
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


def find_delimiter(lines: Sequence[str], chosen: str) -> str:
    if chosen != "auto":
        return {"tab": "\t", "space": SPACE}.get(chosen, chosen)
    if declared := re.fullmatch(r'"?sep=(.)"?\s*', lines[0] if lines else ""):  # Excel's hint
        return declared[1]
    lines = [line for line in lines if line.strip()]
    lines = [line for line in lines if not line.startswith(("#", "```"))] or lines
    if _is_one_column(lines):
        return ";"
    # On a tie the first wins: decimal commas and spaces within cells can be as regular as a delimiter.
    fits = {delimiter: _fit(lines, delimiter) for delimiter in ("\t", ";", "|", ",", SPACE, ALIGNED)}
    best = max(fits, key=lambda delimiter: fits[delimiter])
    return best if fits[best] else ","


def _is_one_column(lines: Sequence[str]) -> bool:
    """Whether there is one name above numbers like 2,5 or 3 kg."""
    name, *cells = [clean(line) for line in lines] or [""]
    numbers = cells if " " in name else [split_unit(cell)[0] for cell in cells]
    lone_name = not re.search(r"[,;\t|]", name) and not is_value(name)
    splittable = "," in "".join(cells) or numbers != cells
    return lone_name and splittable and all(to_number(cell, "comma") is not None for cell in numbers)


def _fit(lines: Sequence[str], delimiter: str) -> float:
    """Score a delimiter: the share of rows of the usual width, less the cells that it leaves unsplit."""
    rows: list[list[str]] = []
    with suppress(csv.Error):
        rows.extend(split_lines(lines, delimiter))
    body = rows[min(len(rows) // 2, 50) :]
    if not body or (width := Counter(map(len, body)).most_common(1)[0][0]) < 2:
        return 0
    regular = sum(len(row) == width for row in body) / len(body)
    cells = [clean(cell) for row in body[:20] for cell in row]
    score = regular - sum(map(_is_unsplit, cells)) / len(cells)
    headed = any(len(row) == width and not re.search(r"\d", "".join(row)) for row in rows[:10])  # below a title
    score += 0.02 * (len(rows[0]) == width or headed)
    if delimiter in (SPACE, ALIGNED):  # any sentence has spaces, so they need numbers between them to win
        score -= 0.03 + 0.25 * (1 - sum(map(is_value, cells)) / len(cells))
    return max(score, 0.01)


def _is_unsplit(cell: str) -> bool:
    parts = [part for part in re.split(r"[\s;|,]+", cell) if part]
    return len(parts) > 1 and not is_value(split_unit(cell)[0]) and 2 * sum(map(is_value, parts)) >= len(parts)
