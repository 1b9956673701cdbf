"""Find the header and the first data row among a file's first rows."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise, takewhile

from twinrun.data.cells import MISSING_NUMBER, is_value
from twinrun.data.sheet import Hints, name_key, unique_names
from twinrun.errors import TwinrunError
from twinrun.settings import DataSettings

Row = tuple[int, list[str]]  # a line number, and its cleaned cells
SAMPLE_ROWS = 300


@dataclass(frozen=True)
class Layout:
    header: list[str] | None
    width: int
    first_line: int
    notes: list[str] = field(default_factory=list)

    @property
    def names(self) -> list[str]:
        if self.header is None:
            return [str(position) for position in range(self.width)]
        return unique_names(self.header + [""] * (self.width - len(self.header)))

    def repeats_header(self, cells: Sequence[str]) -> bool:
        return self.header is not None and _keys(cells) == _keys(self.header)


def is_remark(cells: Sequence[str]) -> bool:
    """Whether a row is a comment or a code fence, were it not to fit the table."""
    first = cells[0] if cells else ""
    return first.startswith(("#", "//", "```")) and first.casefold() not in MISSING_NUMBER


def find_layout(rows: Sequence[Row], name: str, settings: DataSettings, hints: Hints) -> Layout:
    rows = [row for row in rows if any(row[1])]
    if not rows:
        raise TwinrunError(f"{name} is empty. Export the table again.")
    if not isinstance(settings.header, bool | str):
        at = next((index for index, (line, _) in enumerate(rows) if line == settings.header), None)
        if at is None:
            raise TwinrunError(f"Line {settings.header} of {name} is empty or too far down. Correct data.header.")
        return _Shape.of(rows[at:]).layout(rows, at, at + 1)

    shape = _Shape.of(rows)
    start = next((at for at, (_, cells) in enumerate(rows) if shape.starts_table(cells)), 0)
    if settings.header is False:
        return shape.layout(rows, None, start)
    if found := _find_header(rows, shape, hints):
        return shape.layout(rows, *found)

    # No row is plainly a header, but the first may have numbers among its names, or the table may be all words.
    line, first = rows[start]
    words, values = shape.words(first), shape.values(first)
    all_new = not shape.typed and not any(map(is_value, first)) and _never_repeated(first, rows[start + 1 :])
    if settings.header is True or words >= max(1, values) or all_new or _counts_up(first, rows[start + 1 :]):
        return shape.layout(rows, start, start + 1)
    if words:
        raise TwinrunError(
            f"Line {line} of {name} mixes words and numbers, so it may be the header or data. "
            "Set data.header=true or data.header=false."
        )
    return shape.layout(rows, None, start)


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
        typed = [at for at, cells in enumerate(columns) if sum(map(is_value, cells)) > sum(map(_is_word, cells))]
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
        if header_at is None:
            return Layout(None, self.width, first_line, [*notes, "no header: columns are named by position"])
        header = list(rows[header_at][1])
        notes += [f"skipped line {line}, taken for units" for line, _ in rows[header_at + 1 : data_at]]
        if header[0] == "#" and len(header) > self.width:  # as NumPy writes it
            del header[0]
        header[0] = header[0].removeprefix("# ") if not header[0].startswith("# of") else header[0]
        while len(header) > self.width and not header[-1]:
            header.pop()
        if len(header) == self.width - 1 and self.filled == self.width and _names_rows(rows[data_at:]):
            header.insert(0, "")  # as R writes it: the row names have no heading
        return Layout(header, max(len(header), self.filled, self.width), first_line, notes)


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
        )

    data_above = 0
    for at, (line, cells) in enumerate(rows[:100]):
        named = not wanted.isdisjoint(map(name_key, cells))
        # Below data, a wordy row is a typo or a repeated header. But export details can look like data.
        on_top = not data_above or (data_above < 10 and (named or line > rows[at - 1][0] + 1))
        if on_top and shape.spans(cells) and (named or is_wordy(at)):
            # Group names may come before the column names, and units after them.
            block = [at, *takewhile(is_wordy, range(at + 1, len(rows)))]
            best = max(block, key=rank)
            if is_remark(rows[best][1]) and not (rank(best)[0] and len(rows[best][1]) >= shape.filled):
                continue
            # With few columns of numbers, a wordy row below the header could as well be data with a typo.
            units = best + 1 in block and (shape.words(rows[best + 1][1]) > 1 or _in_brackets(rows[best + 1][1]))
            return best, best + 1 + units
        data_above += shape.is_data(cells) and not is_remark(cells)
    return None


def _is_word(cell: str) -> bool:
    return cell.casefold() not in MISSING_NUMBER and not is_value(cell)


def _in_brackets(cells: Sequence[str]) -> bool:
    return all(cell[0] in "([" for cell in cells if cell)


def _keys(cells: Sequence[str]) -> list[str]:
    return [cell.casefold() for cell in cells if cell]


def _never_repeated(first: list[str], rest: Sequence[Row]) -> bool:
    return not any(a == b != "" for _, cells in rest if cells != first for a, b in zip(first, cells, strict=False))


def _counts_up(first: list[str], rest: Sequence[Row]) -> bool:
    """Whether a row is like 0,1,2 or country,1990,2000,2010, as the rows below it are not."""

    def evenly_rising(cells: list[str]) -> bool:
        numbers = [int(cell) for cell in cells if cell.isdecimal()]
        steps = {b - a for a, b in pairwise(numbers)}
        whole = len(numbers) == sum(map(is_value, cells)) > 2
        return whole and len(steps) == 1 and min(steps) > 0 and (numbers[:2] == [0, 1] or 1800 < numbers[0] < 2200)

    return evenly_rising(first) and not any(evenly_rising(cells) for _, cells in rest)


def _names_rows(rows: Sequence[Row]) -> bool:
    return len({cells[0] for _, cells in rows}) == len(rows)
