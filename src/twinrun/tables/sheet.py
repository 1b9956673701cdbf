"""A file's cells under their column names, before anyone has decided what they mean."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from twinrun.errors import TwinrunError, suggest
from twinrun.settings import DataSettings
from twinrun.tables.cells import Decimal, is_value
from twinrun.tables.labels import label_key

# An array of numbers or datetime64; or, with dtype.kind "O", pandas' array of text, or a mix of text and numbers.
Cells: TypeAlias = Any


@dataclass(frozen=True)
class Hints:
    """What the caller knows about a file before it is read."""

    names: tuple[str, ...] = ()  # a row that holds one of these is the header
    text: tuple[str, ...] = ()  # columns to keep as written
    labels: frozenset[str] = frozenset()  # the keys of known categories: a row that holds one is data
    decimal: Decimal | None = None  # if the file itself does not show it,
    delimiter: str = ""  # and has this delimiter


@dataclass
class Sheet:
    path: Path
    names: list[str]
    columns: list[Cells]
    lines: NDArray[np.int64]  # each row's line in the file
    header: bool = True
    decimal: Decimal | None = None
    notes: list[str] = field(default_factory=list)
    delimiter: str = ""
    dtypes: dict[str, str] = field(default_factory=dict)  # by name, where the source has typed columns
    categorical: set[str] = field(default_factory=set)  # the columns that a DataFrame declares so
    index: set[str] = field(default_factory=set)  # the columns in which pandas stored its index
    gap_words: frozenset[str] = frozenset()  # those that stand among its numbers, such as NA
    suspected_total: int | None = None  # a line that seems to be a total, in a table whose totals cannot all be found

    def find(self, name: str) -> int | None:
        """Match a name exactly, then in any letter case, then by its letters and digits alone."""
        if name in self.names:
            return self.names.index(name)
        for simplify in (str.strip, label_key, name_key):
            matches = [index for index, own in enumerate(self.names) if simplify(own) == simplify(name) != ""]
            if len(matches) > 1:
                first, second = (self.names[index] for index in matches[:2])
                raise TwinrunError(f"{name!r} could be the column {first!r} or {second!r}. Spell it exactly.")
            if matches:
                return matches[0]
        return None

    def require(self, name: str, setting: str) -> int:
        """Find a column by its name, or else by its position. A stored index has none."""
        if (index := self.find(name)) is not None:
            return index
        places = [at for at, own in enumerate(self.names) if own not in self.index]
        if name.removeprefix("-").isdecimal() and -len(places) <= int(name) < len(places):
            return places[int(name)]
        if self.header:
            advice = f"{suggest(name, self.names)} If the file was split wrongly, set data.delimiter or data.header."
        else:
            advice = f"No header was found. Give a position from 0 to {len(self.names) - 1}, or set data.header=true."
        raise TwinrunError(f"{self.path.name} has no column {name!r}, which {setting} names. {advice}")

    def trim(self) -> None:
        """Drop the nameless, empty columns that stray delimiters leave at the right."""
        while (last := len(self.names) - 1) > 0:
            if (self.header and self.names[last] != f"column {last}") or not pd.isna(self.columns[last]).all():
                break
            del self.names[last], self.columns[last]

    def keep(self, rows: NDArray[np.bool_]) -> None:
        if not rows.all():
            self.columns = [column[rows] for column in self.columns]
            self.lines = self.lines[rows]


def name_key(name: str) -> str:
    key = label_key(name).casefold()
    return key if is_value(key) else "".join(filter(str.isalnum, key))  # -1 is not 1, nor is 1.5 15


def check_size(path: Path, cells: int, settings: DataSettings) -> None:
    if cells > settings.max_cells:
        raise TwinrunError(
            f"{path.name} has about {cells:,} cells, and the limit is {settings.max_cells:,}. "
            "Use a sample of its rows, or raise data.max_cells if you have 30 bytes of memory for each."
        )


def unique_names(cells: Sequence[str]) -> list[str]:
    """Name a nameless column by its position, and number a name's repeats."""
    names: dict[str, None] = {}
    for position, cell in enumerate(cells):
        name, repeat = cell or f"column {position}", 1
        while name in names:
            repeat += 1
            name = f"{cell} ({repeat})"
        names[name] = None
    return list(names)
