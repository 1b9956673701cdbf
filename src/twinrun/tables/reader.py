"""Open a DataFrame, or a file of any supported kind, as a Sheet."""

from pathlib import Path

import pandas as pd

from twinrun.errors import TwinrunError
from twinrun.settings import DataSettings
from twinrun.tables.binary import read_parquet, read_workbook
from twinrun.tables.frames import read_frame
from twinrun.tables.sheet import Hints, Sheet
from twinrun.tables.text import read_text
from twinrun.tables.totals import drop_notes, drop_totals


def read_sheet(source: Path | pd.DataFrame, settings: DataSettings, hints: Hints) -> Sheet:
    return (
        read_frame(source, settings, hints) if isinstance(source, pd.DataFrame) else _read_file(source, settings, hints)
    )


def _read_file(path: Path, settings: DataSettings, hints: Hints) -> Sheet:
    if not path.is_file():
        problem = "is a folder" if path.is_dir() else "is not a plain file" if path.exists() else "does not exist"
        raise TwinrunError(f"{path} {problem}. Give the path of a CSV, text, xlsx or Parquet file.")
    with path.open("rb") as file:
        magic = file.read(4)  # extensions lie: many an .xls is text
    if not magic.strip(b"\xef\xbb\xbf\xff\xfe"):  # a byte-order mark at most
        raise TwinrunError(f"{path.name} is empty. Export the table again.")
    if magic.startswith((b"\x1f\x8b", b"%PDF", b"\x89PNG", b"\x80\x04", b"\x93NUM")):
        raise TwinrunError(f"{path.name} is compressed, or not a table. Give a CSV, text, xlsx or Parquet file.")
    readers = {b"PAR1": read_parquet, b"PK\x03\x04": read_workbook, b"\xd0\xcf\x11\xe0": read_workbook}
    sheet = readers.get(magic, read_text)(path, settings, hints)
    if not len(sheet.lines):
        raise TwinrunError(f"{path.name} has a header but no rows. Export it again, or set data.header=false.")
    drop_notes(sheet, hints)
    if settings.totals == "auto":
        drop_totals(sheet, hints)
    return sheet
