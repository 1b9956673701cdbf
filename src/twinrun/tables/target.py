"""Read the column that is to be predicted, and decide whether it holds numbers or classes."""

from dataclasses import replace

import numpy as np
import pandas as pd

from twinrun.errors import TwinrunError, listing
from twinrun.tables.columns import RawColumn
from twinrun.tables.labels import by_key
from twinrun.tables.refusals import DoubtfulCells
from twinrun.tables.sheet import Sheet
from twinrun.tables.table import Column

FEWEST_ROWS = 4
MOST_NUMBERED_CLASSES = 10


def read_target(raw: RawColumn) -> Column:
    task = raw.settings.task
    guess = raw.guess_kind()
    kind = guess if task == "auto" else "numeric" if task == "regression" else "categorical"
    if kind == "date":
        raise TwinrunError(
            f"The target {raw.name!r} holds dates. Choose a column of numbers or classes in data.target."
        )
    target = raw.read(kind)
    if task == "auto" and kind == "numeric" and _are_numbered_classes(target, raw.sheet):
        target = raw.read("categorical")
    if len(target.labels) > min(raw.settings.max_categories, max(10, 0.9 * target.present.sum())):
        raise TwinrunError(
            f"The target {raw.name!r} has {len(target.labels):,} different labels in {len(target.values):,} rows, "
            "too many for classes. Check data.target and data.task; data.max_categories is the limit."
        )
    if kind == "categorical" and not raw.settings.legacy and not raw.is_declared:
        _refuse_doubtful_classes(raw, target)
    return target


def drop_rows_without(target: Column, sheet: Sheet) -> Column:
    """Drop the sheet's rows that have no target, and return the target of the others."""
    if dropped := int((~target.present).sum()):
        rows = "row" if dropped == 1 else "rows"
        sheet.notes.append(f"dropped {dropped:,} {rows} with no target")
        sheet.keep(target.present)
        target = replace(target, values=target.values[target.present])
    if len(target.values) < FEWEST_ROWS:
        raise TwinrunError(
            f"{sheet.path.name} has {len(target.values)} rows with a value for {target.name!r}, "
            f"and training needs {FEWEST_ROWS}. Check data.target, or add rows."
        )
    if np.ptp(target.values) == 0:
        raise TwinrunError(f"The target {target.name!r} is the same in every row. Choose another data.target.")
    return target


def _are_numbered_classes(target: Column, sheet: Sheet) -> bool:
    values = target.values[target.present]
    distinct = len(pd.unique(values))
    most = max(3 if len(values) >= 6 else 2, min(MOST_NUMBERED_CLASSES, len(values) // 5))
    if not 1 < distinct <= most or (values % 1).any():
        return False
    # Classes are numbered from 0 or 1. Grades such as 3 to 8 are a measurement.
    classes = distinct <= 3 or values.min() in (0, 1)
    other = "regression" if classes else "classification"
    sheet.notes.append(f"the target has only {distinct} whole values; data.task={other} is possible too")
    return classes


def _refuse_doubtful_classes(raw: RawColumn, target: Column) -> None:
    """A feature's doubtful label costs an input at most. A wrong class would spoil every prediction and score."""
    if doubtful := raw.doubtful_gaps():
        raise DoubtfulCells(
            f"In the target {raw.name!r}, {listing(map(repr, doubtful))} may be a class, or stand for no value.",
            doubtful,
        )
    gathered = by_key(target.labels)
    clashes = [" and ".join(map(repr, alike)) for alike in gathered.values() if len(alike) > 1]
    if clashes and len(gathered) > 1 and raw.settings.labels == "auto":  # folded into one class, they leave no task
        raise TwinrunError(
            f"In the target {raw.name!r}, {listing(clashes, 3)} differ only in letter case. Set data.labels=exact "
            "if they are different classes, or data.labels=fold if they are one."
        )
