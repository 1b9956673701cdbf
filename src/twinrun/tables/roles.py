"""Decide which columns of a Sheet are features, of what kind, and which are ignored."""

import re
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from twinrun.errors import TwinrunError
from twinrun.settings import DataSettings
from twinrun.tables.columns import RawColumn
from twinrun.tables.sheet import Sheet
from twinrun.tables.table import Column, Kind

Role = Kind | Literal["ignore"]
AN_ID = "an id"  # how each reason to ignore an id begins
_ID_NAME = re.compile(r"(?i:(.*[\s_.-])?(id|uuid|guid|idx|key|no\.?|nr\.?)|row|(row.?)?index)|.*[a-z](Id|ID)")
_NAMELESS = re.compile(r"column 0|(?i:unnamed: \d+)|__index_level_\d+__")
_DATE_NAME = re.compile(r"(?i:(?<!up)(?<!candi)date(?![a-z])|datum|fecha|^(birth)?day$)|Date")


def read_split_column(
    sheet: Sheet, settings: DataSettings, setting: str, name: str | None, target_index: int
) -> Column | None:
    if name is None:
        return None
    raw = RawColumn(sheet, sheet.require(name, setting), settings)
    if raw.index == target_index:
        raise TwinrunError(f"{setting} names the target, {name!r}. Give the column by which the rows belong together.")
    kind = "categorical" if setting == "data.group" else "date" if raw.clock_forms() else raw.guess_kind()
    if setting == "data.order_by" and kind == "categorical":
        raise TwinrunError(
            f"data.order_by needs numbers or dates, and {raw.name!r} holds words. Choose another column."
        )
    column = raw.read(kind)
    if not column.present.all():
        raise TwinrunError(
            f"Line {sheet.lines[column.present.argmin()]} of {sheet.path.name} has no value for {raw.name!r}, "
            f"so {setting} cannot place it. Fill it in, or remove the row."
        )
    return column


def chosen_roles(sheet: Sheet, settings: DataSettings, target_index: int) -> dict[int, Role]:
    lists: dict[Role, tuple[str, tuple[str, ...]]] = {
        "ignore": ("data.ignore", settings.ignore),
        "numeric": ("data.numeric", settings.numeric),
        "categorical": ("data.categorical", settings.categorical),
        "date": ("data.dates", settings.dates),
    }
    roles: dict[int, Role] = {}
    for role, (setting, names) in lists.items():
        for name in names:
            index = sheet.require(name, setting)
            if index == target_index:
                raise TwinrunError(
                    f"{setting} names the target, {name!r}. Remove it; data.task sets the target's kind."
                )
            if roles.setdefault(index, role) != role:
                raise TwinrunError(f"{name!r} is in both {lists[roles[index]][0]} and {setting}. Remove it from one.")
    return roles


def read_feature(raw: RawColumn, chosen: Kind | None) -> Column | str:
    """Return the column, or the reason to ignore it."""
    guess = raw.guess_kind()
    kind = chosen or guess
    rows, distinct = len(raw.raw), raw.distinct_count() if kind == "categorical" else 0
    forms = raw.clock_forms() if kind == "categorical" and not chosen and distinct > 10 else set()
    if len(forms) > 1:
        return "times in two forms: write 59:30 as 0:59:30 or 59:30:00"
    if forms:
        kind = "date"
    elif kind == "categorical" and not chosen:
        if distinct > max(20, rows / 2) or distinct == rows > 5:
            return "free text" if raw.words_per_cell() >= 2 else f"{AN_ID}: nearly every row differs"
        if distinct > 50 and raw.words_per_cell() >= 6:
            return "free text"
    column = raw.read(kind)
    if chosen:
        return column
    present = column.present
    values = column.values if present.all() else column.values[present]
    if not len(values):
        return "empty"
    if np.ptp(values) == 0 and (kind != "categorical" or present.all()):  # a lone "x" against blanks is a flag
        return "constant"
    if kind != "numeric" or (values[:100] % 1).any() or (values % 1).any():
        return column
    if _DATE_NAME.search(raw.name) and _could_be_dates(values):
        return raw.read("date")
    return _counts_rows(raw.name, values, alone=len(raw.sheet.names) == 2) or column


def _could_be_dates(values: NDArray[np.float64]) -> bool:
    """Spreadsheet serial numbers from 1968 to 2064, or numbers like 20240131."""
    low, high = values.min(), values.max()
    if low >= 19000101 and high <= 21001231:
        month, day = values // 100 % 100, values % 100
        return bool(((month >= 1) & (month <= 12) & (day >= 1) & (day <= 31)).all())
    return bool(low >= 25000 and high <= 60000)


def _counts_rows(name: str, values: NDArray[np.float64], alone: bool) -> str | None:
    """Return the reason to ignore a column of whole numbers, if there is one. `alone`: it is the only feature."""
    rows, span = len(values), np.ptp(values)
    if span < rows / 2 - 1:
        return None
    named = _ID_NAME.fullmatch(name) or _NAMELESS.fullmatch(name)
    # A counter may have been shuffled, or have lost rows. Consecutive ages or years are a measurement.
    from_one = values.min() <= 1 and span < 1.25 * rows
    in_order = rows >= 20 and span == rows - 1 and values.min() >= 100 and not 1800 < values.min() < 2100
    if not named and (alone or not ((rows >= 10 and from_one) or in_order)):
        return None
    distinct = len(np.unique(values))
    if distinct == rows and span < 1.25 * rows:
        return "a row counter"
    return AN_ID if named and distinct > rows / 2 else None
