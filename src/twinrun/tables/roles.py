"""Decide which column of a Sheet is the target, which are features of what kind, and which are ignored."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from twinrun.errors import TwinrunError, list_setting, listing
from twinrun.settings import DataSettings
from twinrun.tables.columns import RawColumn
from twinrun.tables.reader import read_sheet
from twinrun.tables.sheet import Hints, Sheet
from twinrun.tables.table import Column, Conventions, Kind, Table
from twinrun.tables.warnings import find_warnings

FEWEST_ROWS = 4
MOST_NUMBERED_CLASSES = 10
_ID_NAME = re.compile(r"(?i:(.*[\s_.-])?(id|uuid|guid|idx|key|no\.?|nr\.?)|row|(row.?)?index)|.*[a-z](Id|ID)")
_NAMELESS = re.compile(r"column 0|(?i:unnamed: \d+)|__index_level_\d+__")
_DATE_NAME = re.compile(r"(?i:(?<!up)(?<!candi)date(?![a-z])|datum|fecha|^(birth)?day$)|Date")


def read_table(source: Path | pd.DataFrame, settings: DataSettings) -> Table:
    named = (settings.target,) if settings.target else ()
    text = settings.categorical + (named if settings.task == "classification" else ())
    sheet = read_sheet(source, settings, Hints(named, text))
    sheet.trim()
    if settings.target is None:
        raise TwinrunError(f"Which column is to be predicted? Add data.target=COLUMN, from: {listing(sheet.names, 30)}")
    target_index = sheet.require(settings.target, "data.target")
    chosen = _chosen_roles(sheet, settings, target_index)

    target = _read_target(RawColumn(sheet, target_index, settings))
    if dropped := int((~target.present).sum()):
        sheet.notes.append(f"dropped {dropped:,} row{'s' * (dropped > 1)} with no target")
        sheet.keep(target.present)
        target = replace(target, values=target.values[target.present])
    _check_target(target, sheet)
    groups = _read_split_column(sheet, settings, "data.group", settings.group, target_index)
    times = _read_split_column(sheet, settings, "data.order_by", settings.order_by, target_index)

    features, ignored, date_order = [], {}, None
    units: dict[str, str] = {}
    for index, name in enumerate(sheet.names):
        if index == target_index:
            continue
        raw, role = RawColumn(sheet, index, settings, date_order), chosen.get(index)
        if role is None and groups and name == groups.name:
            if not times:
                ignored[name] = "data.group"  # the groups that are scored are new to the model
                continue
            role = "categorical"
        if role is None and name in sheet.index:
            ignored[name] = "the stored index"
            continue
        found = "data.ignore" if role == "ignore" else _read_feature(raw, role)
        if isinstance(found, Column):
            features.append(found)
            date_order = raw.date_order or date_order
            units |= {name: raw.unit} if raw.unit and found.kind == "numeric" else {}
        elif found != "empty" or (sheet.header and name != f"column {index}"):  # else it is a stray delimiter
            ignored[name] = found
    if not features:
        reasons = listing(f"{name} is {reason}" for name, reason in ignored.items()) or "it has only the target"
        raise TwinrunError(
            f"{sheet.path.name} has no column to learn from: {reasons}. "
            "Name one in data.numeric or data.categorical, or set data.delimiter."
        )
    sheet.notes += [f"{name!r} is in {unit}" for name, unit in units.items()]
    conventions = Conventions(
        tuple(sheet.names),
        sheet.header,
        sheet.decimal or "auto",
        date_order or "auto",
        sheet.delimiter,
        units,
        sheet.dtypes.get(target.name, ""),
    )
    warnings = find_warnings(features, target, settings.missing)
    name = sheet.path.name
    table = Table(name, features, target, conventions, True, ignored, sheet.notes, warnings, groups, times)
    return table.encoded_as(settings)


def _read_split_column(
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


def _chosen_roles(sheet: Sheet, settings: DataSettings, target_index: int) -> dict[int, Kind | Literal["ignore"]]:
    lists: dict[Kind | Literal["ignore"], tuple[str, tuple[str, ...]]] = {
        "ignore": ("data.ignore", settings.ignore),
        "numeric": ("data.numeric", settings.numeric),
        "categorical": ("data.categorical", settings.categorical),
        "date": ("data.dates", settings.dates),
    }
    roles: dict[int, Kind | Literal["ignore"]] = {}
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


def _read_target(raw: RawColumn) -> Column:
    task = raw.settings.task
    guess = raw.guess_kind()
    kind = guess if task == "auto" else "numeric" if task == "regression" else "categorical"
    if kind == "date":
        raise TwinrunError(
            f"The target {raw.name!r} holds dates. Choose a column of numbers or classes in data.target."
        )
    target = raw.read(kind)
    if task == "auto" and kind == "numeric":
        values = target.values[target.present]
        distinct = len(pd.unique(values))
        most = max(3 if len(values) >= 6 else 2, min(MOST_NUMBERED_CLASSES, len(values) // 5))
        if 1 < distinct <= most and not (values % 1).any():
            # Classes are numbered from 0 or 1. Grades such as 3 to 8 are a measurement.
            classes = distinct <= 3 or values.min() in (0, 1)
            other = "regression" if classes else "classification"
            raw.sheet.notes.append(f"the target has only {distinct} whole values; data.task={other} is possible too")
            target = raw.read("categorical") if classes else target
    if len(target.labels) > min(raw.settings.max_categories, max(10, 0.9 * target.present.sum())):
        raise TwinrunError(
            f"The target {raw.name!r} has {len(target.labels):,} different labels in {len(target.values):,} rows, "
            "too many for classes. Check data.target and data.task; data.max_categories is the limit."
        )
    return target


def _check_target(target: Column, sheet: Sheet) -> None:
    if len(target.values) < FEWEST_ROWS:
        raise TwinrunError(
            f"{sheet.path.name} has {len(target.values)} rows with a value for {target.name!r}, "
            f"and training needs {FEWEST_ROWS}. Check data.target, or add rows."
        )
    if np.ptp(target.values) == 0:
        raise TwinrunError(f"The target {target.name!r} is the same in every row. Choose another data.target.")


def _read_feature(raw: RawColumn, chosen: Kind | None) -> Column | str:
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
            return "free text" if raw.words_per_cell() >= 2 else "an id: nearly every row differs"
        if distinct > 50 and raw.words_per_cell() >= 6:
            return "free text"
    column = raw.read(kind)
    if len(column.labels) > raw.settings.max_categories:
        raise TwinrunError(
            f"The column {raw.name!r} has {len(column.labels):,} categories, and the limit is "
            f"{raw.settings.max_categories:,}. Add {list_setting('data.ignore', raw.name)}, "
            "or raise data.max_categories."
        )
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
    return "an id" if named and distinct > rows / 2 else None
