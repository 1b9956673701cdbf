"""Open a file of any supported kind as a Sheet."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from twinrun.data.binary import read_parquet, read_workbook
from twinrun.data.cells import clean
from twinrun.data.sheet import Hints, Sheet
from twinrun.data.text import read_text
from twinrun.errors import TwinrunError
from twinrun.settings import DataSettings

_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum:?|summe|gesamt", re.IGNORECASE)


def read_sheet(path: Path, settings: DataSettings, hints: Hints) -> Sheet:
    if not path.is_file():
        problem = "is a folder" if path.is_dir() else "is not a plain file" if path.exists() else "does not exist"
        raise TwinrunError(f"{path} {problem}. Give the path of a CSV, text, xlsx or Parquet file.")
    with path.open("rb") as file:
        magic = file.read(4)  # extensions lie: many an .xls is text
    readers = {b"PAR1": read_parquet, b"PK\x03\x04": read_workbook, b"\xd0\xcf\x11\xe0": read_workbook}
    sheet = readers.get(magic, read_text)(path, settings, hints)
    if not len(sheet.lines):
        raise TwinrunError(f"{path.name} has a header but no rows. Export it again, or set data.header=false.")
    if _ends_in_totals(sheet):
        sheet.notes.append(f"skipped the totals in line {sheet.lines[-1]}")
        sheet.keep(sheet.lines != sheet.lines[-1])
    return sheet


def _ends_in_totals(sheet: Sheet) -> bool:
    """Whether the last row is labelled as a total, or holds the sums of two columns or more."""
    sums = 0
    for column in sheet.columns:
        last = column[-1]
        if isinstance(last, str) and _TOTAL.fullmatch(clean(last)) and not (pd.Series(column[:-1]) == last).any():
            return True
        if column.dtype.kind in "fi" and np.count_nonzero(column[:1000]) > 5 and np.isfinite(last):
            sums += bool(last and np.isclose(np.nansum(column[:-1]), last, rtol=1e-6, atol=0))
    return sums >= 2
