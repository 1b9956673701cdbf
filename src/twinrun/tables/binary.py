"""Read spreadsheets and Parquet files."""

import datetime
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pandas import Int64Dtype
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetVisibleEnum

from twinrun.errors import TwinrunError, listing, suggest
from twinrun.settings import DataSettings
from twinrun.tables.cells import clean, decimal_votes
from twinrun.tables.frames import frame_sheet, named_columns
from twinrun.tables.layout import SAMPLE_ROWS, find_layout, is_remark
from twinrun.tables.sheet import Hints, Sheet, check_size, name_key


def read_workbook(path: Path, settings: DataSettings, hints: Hints) -> Sheet:
    try:
        with path.open("rb") as file:
            book = CalamineWorkbook.from_filelike(file)
            worksheet, notes = _choose_worksheet(book, path, settings, hints)
    except CalamineError as error:
        raise TwinrunError(f"{path.name} is not a readable workbook ({error}). Save it again as xlsx.") from None
    check_size(path, worksheet.height * worksheet.width, settings)
    top = (worksheet.start or (0, 0))[0]
    rows = [(top + number, row) for number, row in enumerate(_cells(worksheet), start=1)]
    layout = find_layout([(n, _texts(row)) for n, row in rows[:SAMPLE_ROWS]], path.name, settings, hints)
    notes += layout.notes

    def is_data(row: list[Any]) -> bool:
        filled = [cell for cell in row if cell != ""]
        if not all(isinstance(cell, str) for cell in filled):
            return True
        texts = [text for text in _texts(filled) if text]
        return bool(texts) and not layout.repeats_header(texts) and not (is_remark(texts) and len(texts) == 1)

    rows = [(number, row) for number, row in rows if number >= layout.first_line and is_data(row)]
    columns = [_typed_column([row[index] for _, row in rows]) for index in range(layout.width)]
    lines = np.array([number for number, _ in rows], np.int64)
    decimal = settings.decimal if settings.decimal != "auto" else None
    if decimal is None:  # numbers may be stored as text
        votes = decimal_votes(clean(cell) for _, row in rows[:SAMPLE_ROWS] for cell in row if isinstance(cell, str))
        decimal = "point" if "point" in votes else "comma" if "comma" in votes else None
        decimal = decimal or (None if hints.delimiter else hints.decimal)
    return Sheet(
        path, layout.names, columns, lines, layout.header is not None, decimal, notes, gap_words=layout.gap_words
    )


def sheet_names(path: Path) -> list[str]:
    """Return a workbook's sheet names, or none for any other file."""
    try:
        with path.open("rb") as file:
            return CalamineWorkbook.from_filelike(file).sheet_names
    except (CalamineError, OSError):
        return []


def _cells(worksheet: CalamineSheet) -> list[list[Any]]:
    """Return a worksheet's rows, with a vertically merged cell's value copied into each of its rows."""
    rows: list[list[Any]] = worksheet.to_python()
    top, left = worksheet.start or (0, 0)
    for (first, column), (last, _) in worksheet.merged_cell_ranges or []:
        if 0 <= first - top < len(rows) and 0 <= column - left < worksheet.width:
            for row in rows[first - top + 1 : last - top + 1]:
                row[column - left] = rows[first - top][column - left]
    return rows


def _choose_worksheet(
    book: CalamineWorkbook, path: Path, settings: DataSettings, hints: Hints
) -> tuple[CalamineSheet, list[str]]:
    """Return the one that data.sheet names, or else the largest visible one with the wanted columns; and notes."""
    names = book.sheet_names
    if settings.sheet != "auto":
        if settings.sheet in names:
            return book.get_sheet_by_name(settings.sheet), []
        if settings.sheet.isdecimal() and int(settings.sheet) < len(names):
            return book.get_sheet_by_index(int(settings.sheet)), []
        raise TwinrunError(f"{path.name} has no sheet {settings.sheet!r}. {suggest(settings.sheet, names)}")

    wanted = set(map(name_key, hints.names))
    hidden = {worksheet.name for worksheet in book.sheets_metadata if worksheet.visible != SheetVisibleEnum.Visible}
    filled = [worksheet for name in names if name not in hidden and (worksheet := book.get_sheet_by_name(name)).height]
    if not filled:
        raise TwinrunError(
            f"{path.name} is empty, or its table is hidden. Choose one of {listing(names)} with data.sheet."
        )
    tables = [worksheet for worksheet in filled if worksheet.height > 1 and worksheet.width > 1] or filled
    with_target = [t for t in tables if any(wanted & {*map(name_key, _texts(row))} for row in t.to_python(nrows=50))]
    largest, *others = sorted(with_target or tables, key=lambda worksheet: -worksheet.height * worksheet.width)
    if same_width := [worksheet for worksheet in others if worksheet.width == largest.width]:
        raise TwinrunError(
            f"{path.name} has several sheets that could be the table: "
            f"{listing(repr(own.name) for own in (largest, *same_width))}. Choose one with data.sheet=NAME."
        )
    note = f"read the sheet {largest.name!r}; data.sheet chooses another{', or a hidden one' * bool(hidden)}"
    return largest, [note] if len(filled) > 1 or hidden else []


def _texts(row: list[Any]) -> list[str]:
    return [clean(str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)) for cell in row]


def _typed_column(cells: list[Any]) -> NDArray[Any]:
    """Return floats or datetimes if all cells are such, and otherwise a mix of text and numbers."""
    kinds = {type(cell) for cell in cells if cell != ""}
    cells = [None if cell == "" else cell for cell in cells]
    if kinds <= {int, float}:
        return np.array(cells, np.float64)
    if kinds <= {datetime.date, datetime.datetime}:
        return np.array(cells, "datetime64[ms]")
    return np.array([cell if cell is None or type(cell) in (int, float) else str(cell) for cell in cells], object)


def read_parquet(path: Path, settings: DataSettings, hints: Hints) -> Sheet:
    import pyarrow.parquet

    try:
        with path.open("rb") as file:
            stored = pyarrow.parquet.ParquetFile(file)
            check_size(path, stored.metadata.num_rows * stored.metadata.num_columns, settings)
            frame = stored.read().to_pandas(ignore_metadata=True, types_mapper={pyarrow.int64(): Int64Dtype()}.get)
    except (pyarrow.ArrowException, OSError) as error:
        raise TwinrunError(f"{path.name} is not a readable Parquet file ({error}). Export it again.") from None
    sheet = frame_sheet(named_columns(frame), path, hints)
    index = (stored.schema_arrow.pandas_metadata or {}).get("index_columns", [])
    sheet.index = {clean(name) for name in index if isinstance(name, str)}  # a RangeIndex has no column
    return sheet
