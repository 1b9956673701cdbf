"""Read a pandas DataFrame, and store one so that it reads the same again."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api.types import infer_dtype

from twinrun.common.files import atomic
from twinrun.errors import TwinrunError
from twinrun.settings import DataSettings
from twinrun.tables.cells import clean
from twinrun.tables.sheet import Hints, Sheet, check_size, unique_names

Columns = dict[str, "pd.Series[Any]"]
# What pandas would make of a file's column. A code such as 007 stays text.
_SPELLINGS = {"bool": r"(?i:true|false)", "int64": r"-?(0|[1-9]\d{0,17})", "float64": r"-?(0|[1-9]\d{0,14})(\.\d+)?"}


def read_frame(frame: pd.DataFrame, settings: DataSettings, hints: Hints) -> Sheet:
    """Return a DataFrame as a Sheet, with all its rows and without its index."""
    name = Path("the DataFrame")
    check_size(name, frame.size, settings)
    columns, categorical = _storable(frame)
    sheet = frame_sheet(columns, name, hints)
    sheet.categorical = set(categorical)
    return sheet


def store_frame(frame: pd.DataFrame, path: Path) -> None:
    columns, categorical = _storable(frame.reset_index(drop=True))
    frame = pd.DataFrame(columns)
    frame.attrs = {"categorical": categorical}  # Parquet would forget that numbers or booleans were categories
    with atomic(path) as draft:
        frame.to_parquet(draft, index=False)


def load_frame(path: Path) -> pd.DataFrame:
    try:
        frame = pd.read_parquet(path)
    except (OSError, ValueError):
        raise TwinrunError(f"{path} is missing or damaged. Restore it from a copy, or train again.") from None
    return frame.astype(dict.fromkeys(frame.attrs.get("categorical", []), "category"))


def named_columns(frame: pd.DataFrame) -> Columns:
    """Give the columns distinct names."""
    names = unique_names([clean(str(name)) for name in frame.columns.tolist()])
    return {name: _without_decimals(column) for name, (_, column) in zip(names, frame.items(), strict=True)}


def frame_sheet(columns: Columns, path: Path, hints: Hints) -> Sheet:
    cells, dtypes = list(map(_cells, columns.values())), {name: dtype_name(own) for name, own in columns.items()}
    lines = np.arange(1, max(map(len, cells), default=0) + 1)
    return Sheet(path, list(columns), cells, lines, decimal=hints.decimal, dtypes=dtypes)


def typed_labels(labels: Sequence[str], dtype: str) -> NDArray[Any]:
    """Give class labels, which a run keeps as text, the target's `dtype`. Without one, their spelling decides."""
    fitting = (name for name, spelling in _SPELLINGS.items() if all(re.fullmatch(spelling, own) for own in labels))
    dtype = dtype or next(fitting, "str")
    if dtype == "bool":
        return np.array([label.casefold() == "true" for label in labels])
    return np.array(labels, object) if dtype == "str" else np.array(labels).astype(dtype)


def _storable(frame: pd.DataFrame) -> tuple[Columns, list[str]]:
    """Return the columns, each with a single type that Parquet has, and the names of those that were categories."""
    if frame.empty:
        raise TwinrunError(f"The DataFrame has {len(frame):,} rows and {frame.shape[1]:,} columns. Give it some.")
    columns = named_columns(frame)
    categorical = [name for name, column in columns.items() if isinstance(column.dtype, pd.CategoricalDtype)]
    return {name: _plain(column) for name, column in columns.items()}, categorical


def _plain(column: "pd.Series[Any]") -> Any:
    if isinstance(column.dtype, pd.CategoricalDtype):
        cells = column.to_numpy()
        if cells.dtype.kind == "f":  # whole numbers with a gap must stay whole
            return _plain(column.astype(object))
        return _plain(pd.Series(cells, column.index, cells.dtype, copy=False))
    if _holds(column, "string"):
        return column
    if isinstance(column.dtype, pd.SparseDtype):
        return column.astype(column.dtype.subtype)
    if isinstance(column.dtype, pd.PeriodDtype):
        return column.dt.to_timestamp()
    if column.dtype.kind == "O":
        column = _without_decimals(column).convert_dtypes()
    if column.dtype.kind == "m":
        return column.dt.total_seconds()
    return column if column.dtype.kind in "bfiuM" else column.map(str, na_action="ignore").astype("string")


def _without_decimals(column: "pd.Series[Any]") -> "pd.Series[Any]":
    """Turn decimal.Decimal cells into floats. As text, 1.250 could be misread as 1250."""
    return column.astype("Float64").astype(float) if _holds(column, "decimal") else column


def _holds(column: "pd.Series[Any]", kind: str) -> bool:
    return column.dtype.kind == "O" and infer_dtype(column) == kind


def dtype_name(column: "pd.Series[Any]") -> str:
    dtype = column.dtype.categories.dtype if isinstance(column.dtype, pd.CategoricalDtype) else column.dtype
    return {"b": "bool", "i": "int64", "u": "uint64", "f": "float64"}.get(dtype.kind, "str")


def _cells(column: "pd.Series[Any]") -> NDArray[Any]:
    if _holds(column, "string"):
        return column.to_numpy(object)
    if isinstance(column.dtype, pd.DatetimeTZDtype):
        column = column.dt.tz_convert(None)
    cells = column.to_numpy()
    # With a gap, whole numbers become floats, which would change a long id.
    is_long = column.dtype.kind in "iu" and cells.dtype.kind == "f" and (column.abs() > 2**53).any()
    if column.dtype.kind in "fiuM" and not is_long:
        return cells
    return np.array([None if gap else str(cell) for cell, gap in zip(column, pd.isna(cells), strict=True)], object)
