"""Find the header and the first data row among a file's first rows."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property
from itertools import pairwise, takewhile

from twinrun.errors import TwinrunError
from twinrun.settings import DataSettings
from twinrun.tables.cells import MISSING_NUMBER, is_value
from twinrun.tables.labels import label_key
from twinrun.tables.sheet import Hints, name_key, unique_names

Row = tuple[int, list[str]]  # a line number, and its cleaned cells
SAMPLE_ROWS = 300
_SMALL_WORDS = {"the", "by", "in", "of", "on", "at", "for", "from", "with", "and", "is", "are"}
_RULE = re.compile(r"[-=+|: ]+")


@dataclass(frozen=True)
class Layout:
    header: list[str] | None
    width: int
    first_line: int
    notes: list[str] = field(default_factory=list)
    gap_words: frozenset[str] = frozenset()  # those that stand among its numbers, such as NA

    @cached_property
    def names(self) -> list[str]:
        if self.header is None:
            return [str(position) for position in range(self.width)]
        return unique_names(self.header + [""] * (self.width - len(self.header)))

    def repeats_header(self, cells: Sequence[str]) -> bool:
        return self.header is not None and _keys(cells) == _keys(self.header)


def is_remark(cells: Sequence[str]) -> bool:
    """Whether a row begins like a comment or a code fence."""
    first = cells[0] if cells else ""
    return first.startswith(("#", "//", "```")) and first.casefold() not in MISSING_NUMBER


def is_rule(cells: Sequence[str]) -> bool:
    """Whether a row is a line drawn under the header, as databases and Markdown do."""
    return bool(_RULE.fullmatch("".join(cells))) and any("---" in cell or "===" in cell for cell in cells)


def find_layout(rows: Sequence[Row], name: str, settings: DataSettings, hints: Hints) -> Layout:
    one_column = all(len(cells) <= 1 for _, cells in rows)  # where "" is a missing value, and no blank row
    rows = [
        (line, ["NA" if cell in settings.missing else cell for cell in cells])
        for line, cells in rows
        if (any(cells) or (cells and one_column)) and not is_rule(cells)
    ]
    if not any(any(cells) for _, cells in rows):
        raise TwinrunError(f"{name} is empty. Export the table again.")
    if not isinstance(settings.header, bool | str):
        at = next((index for index, (line, _) in enumerate(rows) if line == settings.header), None)
        if at is None:
            raise TwinrunError(f"Line {settings.header} of {name} is empty or too far down. Correct data.header.")
        return _Shape.of(rows[at:]).layout(rows, at, at + 1)

    shape = _Shape.of(rows)
    start = next((at for at, (_, cells) in enumerate(rows) if shape.starts_table(cells)), 0)
    found = None if settings.header is False else _find_header(rows, shape, hints)
    if not found and settings.header and (settings.header is True or _is_header(rows[start:], name, shape, hints)):
        found = start, start + 1
    layout = shape.layout(rows, *(found or (None, start)))
    if found and layout.header and len(layout.header) < shape.filled and settings.header is not True:
        raise TwinrunError(
            f"The header in line {rows[found[0]][0]} of {name} has {len(layout.header)} names, and the rows have "
            f"{shape.filled} fields. Add the missing names, or quote the cells that hold the delimiter, such as "
            "1,5. If the names belong to the first columns, set data.header=true."
        )
    return layout


def _is_header(rows: Sequence[Row], name: str, shape: "_Shape", hints: Hints) -> bool:
    """Judge a first row that is not plainly a header: names may be numbers, and a table may be all words."""
    (line, first), rest = rows[0], rows[1:]
    words = shape.words(first)
    known = not hints.labels.isdisjoint(map(label_key, first))
    all_new = not shape.typed and not known and not any(map(is_value, first)) and _never_repeated(first, rest)
    positions = {str(position) for position in range(-shape.width, shape.width)}
    named = set(hints.names) <= set(first) and (len(hints.names) > 1 or not set(hints.names) <= positions)
    if named or words >= max(1, shape.values(first)) or all_new or _counts_up(first, rest):
        return True
    numbered = first == ["0", "1"] and len(rest) > 3 and not any("".join(cells).isdecimal() for _, cells in rest)
    if words or numbered:
        raise TwinrunError(
            f"Line {line} of {name} is unlike the lines below it, so it may be the header or data. "
            "Set data.header=true or data.header=false."
        )
    return False


@dataclass(frozen=True)
class _Shape:
    """What the data rows have in common."""

    width: int
    filled: int  # the number of columns that are not empty
    typed: list[int]  # the columns that hold numbers or dates

    @staticmethod
    def of(rows: Sequence[Row]) -> "_Shape":
        plain = [cells for _, cells in rows if not is_remark(cells)] or [cells for _, cells in rows]
        body = plain[min(len(plain) // 2, 50) :]  # safely below any title and header
        counts = Counter(map(len, body))
        width = max(counts, key=lambda count: (counts[count], count))
        columns = [[cells[at] for cells in body if at < len(cells) and cells[at]] for at in range(width)]
        typed = [at for at, cells in enumerate(columns) if _is_typed(cells)]
        return _Shape(width, sum(map(bool, columns)), typed)

    def words(self, cells: list[str]) -> int:
        return sum(_is_word(cells[at]) for at in self.typed if at < len(cells))

    def values(self, cells: list[str]) -> int:
        return sum(is_value(cells[at]) for at in self.typed if at < len(cells))

    def spans(self, cells: list[str]) -> bool:
        return len(cells) >= self.filled - 1 and sum(map(bool, cells)) > self.filled / 2

    def is_data(self, cells: list[str]) -> bool:
        return len(cells) >= self.filled and self.values(cells) > self.words(cells) and not cells[0].endswith(":")

    def starts_table(self, cells: list[str]) -> bool:
        return (self.spans(cells) or self.is_data(cells)) and not is_remark(cells) and not cells[0].endswith(":")

    def layout(self, rows: Sequence[Row], header_at: int | None, data_at: int) -> Layout:
        notes = []
        if above := (data_at if header_at is None else header_at):
            notes.append(f"skipped {above} title or comment line{'s' * (above > 1)} above the table")
        first_line = rows[data_at][0] if data_at < len(rows) else rows[-1][0] + 1
        among_numbers = {cells[at] for _, cells in rows[data_at:] for at in self.typed if at < len(cells)}
        gap_words = frozenset(cell for cell in among_numbers if cell.casefold() in MISSING_NUMBER)
        if header_at is None:
            return Layout(None, self.width, first_line, [*notes, "no header: columns are named by position"], gap_words)
        header = list(rows[header_at][1])
        notes += [f"skipped line {line}, taken for units" for line, _ in rows[header_at + 1 : data_at]]
        if header[0] == "#" and len(header) > self.width:  # as NumPy writes it
            del header[0]
        header[0] = header[0].removeprefix("# ") if not header[0].startswith("# of") else header[0]
        while len(header) > self.width and not header[-1]:
            header.pop()
        if len(header) == self.width - 1 and self.filled == self.width and _names_rows(rows[data_at:]):
            header.insert(0, "")  # as R writes it: the row names have no heading
            notes.append("the header is one name short, so the first column is taken for row names")
        return Layout(header, max(len(header), self.filled, self.width), first_line, notes, gap_words)


def _find_header(rows: Sequence[Row], shape: _Shape, hints: Hints) -> tuple[int, int] | None:
    """Return the indices of the header and of the first data row."""
    wanted = {name_key(hint) for hint in hints.names if not hint.lstrip("-").isdecimal()} - {""}

    def is_wordy(at: int) -> bool:
        return shape.words(rows[at][1]) > 0 and not shape.values(rows[at][1])

    def rank(at: int) -> tuple[bool, ...]:
        cells = rows[at][1]
        names = [cell for cell in cells if cell]
        complete = len(set(names)) >= shape.filled - 1 and len(cells) <= shape.width + 1
        return (
            complete,
            not is_remark(cells),
            not wanted.isdisjoint(map(name_key, names)),
            len(set(names)) >= shape.filled,
            at + 1 == len(rows) or rows[at + 1][0] == rows[at][0] + 1,  # a title has a blank line below it
        )

    def is_named(at: int) -> bool:
        return not wanted.isdisjoint(map(name_key, rows[at][1]))

    def is_commented_header(at: int) -> bool:
        """Prose can have a word for each column. A header names the target, or is the last comment and no sentence."""
        cells, below = rows[at][1], rows[at + 1][1] if at + 1 < len(rows) else []
        last = not is_remark(below) and not _is_sentence(" ".join(cells).lstrip("#/ "))
        names = len(cells) - (cells[0] == "#" and not is_named(at) and is_remark(rows[at - 1][1]))
        return rank(at)[0] and names >= shape.filled and (is_named(at) or last)

    # Export details such as "Site,Berlin" look like a header, too, above a narrow table.
    plainly = (at for at in range(min(len(rows), 20)) if is_named(at) and is_wordy(at) and all(rank(at)[:2]))
    earliest = next(plainly, 0)

    data_above = 0
    for at, (line, cells) in enumerate(rows[:100]):
        named = is_named(at)
        # Below data, a wordy row is a typo or a repeated header. But export details can look like data.
        on_top = not data_above or (data_above < 10 and (named or line > rows[at - 1][0] + 1))
        if on_top and at >= earliest and shape.spans(cells) and (named or is_wordy(at)):
            # Group names may come before the column names, and units after them.
            block = [at, *takewhile(is_wordy, range(at + 1, len(rows)))]
            best = max(block, key=rank)
            if is_remark(rows[best][1]) and not is_commented_header(best):
                continue
            # With few columns of numbers, a wordy row below the header could as well be data with a typo.
            below = rows[best + 1][1] if best + 1 < len(rows) else []
            units = best + 1 in block and (shape.words(below) > 1 or _in_brackets(below))
            return best, best + 1 + (units or _only_signs(below))
        data_above += shape.is_data(cells) and not is_remark(cells)
    return None


def _is_sentence(text: str) -> bool:
    first, second, *_ = *text.split(), "", ""
    one_capital = first.istitle() and len(first) > 1 and second.isalpha() and second.islower()
    return text.endswith((".", ",", ":", "!")) or one_capital or not _SMALL_WORDS.isdisjoint(text.split())


def _is_word(cell: str) -> bool:
    return cell.casefold() not in MISSING_NUMBER and not is_value(cell)


def _is_typed(cells: Sequence[str]) -> bool:
    present = [cell for cell in cells if cell.casefold() not in MISSING_NUMBER]
    return 2 * sum(map(is_value, present)) > len(present)


def _in_brackets(cells: Sequence[str]) -> bool:
    return all(cell[0] in "([" for cell in cells if cell)


def _only_signs(cells: Sequence[str]) -> bool:
    """Whether a row is like ,-,%,$: units, where a dash stands for none. Dashes alone could be missing values."""
    signs = set(cells) - {""}
    return signs <= set("-$€£¥₹%°") and (bool(signs - {"-"}) or ("" in cells and cells.count("-") > 1))


def _keys(cells: Sequence[str]) -> list[str]:
    return [cell.casefold() for cell in cells if cell]


def _never_repeated(first: list[str], rest: Sequence[Row]) -> bool:
    return not any(a == b != "" for _, cells in rest if cells != first for a, b in zip(first, cells, strict=False))


def _counts_up(first: list[str], rest: Sequence[Row]) -> bool:
    """Whether a row is like 0,1,2 or country,1990,2000,2010, as the rows below it are not."""

    def evenly_rising(cells: list[str]) -> bool:
        numbers = [float(cell) for cell in cells if cell.isdecimal()]
        steps = {b - a for a, b in pairwise(numbers)}
        whole = len(numbers) == sum(map(is_value, cells)) > 2
        return whole and len(steps) == 1 and min(steps) > 0 and (numbers[:2] == [0, 1] or 1800 < numbers[0] < 2200)

    return evenly_rising(first) and not any(evenly_rising(cells) for _, cells in rest)


def _names_rows(rows: Sequence[Row]) -> bool:
    """Whether the first fields are distinct words, or whole numbers that rise."""
    names = [cells[0] for _, cells in rows]
    if all(name.isdecimal() for name in names):
        return (len(names) > 9 or names[:1] in (["0"], ["1"])) and all(a < b for a, b in pairwise(map(Decimal, names)))
    return len(set(names)) == len(names) > 2 and all(map(_is_word, names))
