"""Open a DataFrame, or a file of any supported kind, as a Sheet."""

import gzip
import tempfile
import zlib
from pathlib import Path

import pandas as pd

from twinrun.errors import TwinrunError
from twinrun.settings import DataSettings
from twinrun.tables.binary import read_parquet, read_workbook
from twinrun.tables.dialect import LONGEST_LINE
from twinrun.tables.frames import read_frame
from twinrun.tables.sheet import Hints, Sheet
from twinrun.tables.text import fewest_cells, read_text
from twinrun.tables.totals import drop_notes, drop_totals

_GZIP = b"\x1f\x8b"
_BYTES_PER_CELL = 30  # the memory that data.max_cells allows for


def read_sheet(source: Path | pd.DataFrame, settings: DataSettings, hints: Hints) -> Sheet:
    if isinstance(source, pd.DataFrame):
        return read_frame(source, settings, hints)
    if not _magic(source).startswith(_GZIP):
        return _read_file(source, settings, hints)
    with tempfile.TemporaryDirectory() as folder:
        _unpack(source, unpacked := Path(folder, source.name), settings)
        return _read_file(unpacked, settings, hints)


def _magic(path: Path) -> bytes:
    """Return a file's first bytes, which tell its kind. Extensions lie: many an .xls is text."""
    if not path.is_file():
        problem = "is a folder" if path.is_dir() else "is not a plain file" if path.exists() else "does not exist"
        raise TwinrunError(f"{path} {problem}. Give the path of a CSV, text, xlsx or Parquet file.")
    with path.open("rb") as file:
        return file.read(4)


def _unpack(path: Path, unpacked: Path, settings: DataSettings) -> None:
    """A small file can unpack to any size, so stop as soon as it is past a limit."""
    cells = 0
    try:
        with gzip.open(path) as source, unpacked.open("wb") as out:
            while out.write(block := source.read(LONGEST_LINE)) == LONGEST_LINE:
                cells += max(fewest_cells(block), len(block) // _BYTES_PER_CELL)
                if b"\n" not in block and b"\r" not in block:
                    raise TwinrunError(
                        f"{path.name} unpacks to a line beyond the limit of {LONGEST_LINE:,} bytes. "
                        "Give a table with one row on each line, or save it as Parquet."
                    )
                if cells > settings.max_cells:
                    raise TwinrunError(
                        f"{path.name} unpacks to more than the limit of {settings.max_cells:,} cells, or "
                        f"{_BYTES_PER_CELL} bytes for each. Use a sample of its rows, or raise data.max_cells."
                    )
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise TwinrunError(f"{path.name} is a damaged gzip file ({error}). Copy or compress it again.") from None


def _read_file(path: Path, settings: DataSettings, hints: Hints) -> Sheet:
    magic = _magic(path)
    if not magic.strip(b"\xef\xbb\xbf\xff\xfe"):  # a byte-order mark at most
        raise TwinrunError(f"{path.name} is empty. Export the table again.")
    if magic.startswith((_GZIP, b"%PDF", b"\x89PNG", b"\x80\x04", b"\x93NUM")):
        raise TwinrunError(f"{path.name} is compressed, or not a table. Give a CSV, text, xlsx or Parquet file.")
    readers = {b"PAR1": read_parquet, b"PK\x03\x04": read_workbook, b"\xd0\xcf\x11\xe0": read_workbook}
    sheet = readers.get(magic, read_text)(path, settings, hints)
    if not len(sheet.lines):
        raise TwinrunError(f"{path.name} has a header but no rows. Export it again, or set data.header=false.")
    drop_notes(sheet, hints)
    if settings.totals == "auto":
        drop_totals(sheet, hints)
    return sheet
