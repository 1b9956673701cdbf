"""pandas parses a text file's rows, a piece on each core."""

import io
from collections.abc import Sequence

import pandas as pd
from pandas.api.types import infer_dtype

from twinrun.cores import in_threads
from twinrun.data.cells import MISSING
from twinrun.data.lines import DataLines
from twinrun.data.sheet import Cells

_GAPS = [spelling for word in MISSING for spelling in (word, word.upper())] + ["NaN"]


def parse_columns(rows: DataLines, text: Sequence[int], decimal: str) -> list[Cells]:
    """The columns in `text` stay as written."""

    def parse(piece: bytes, as_text: Sequence[int] = ()) -> pd.DataFrame:
        frame = pd.read_csv(
            io.BytesIO(piece),
            sep=rows.separator,
            names=range(rows.layout.width),
            decimal=decimal,
            dtype=dict.fromkeys(as_text, str),
            keep_default_na=False,
            na_values=_GAPS,
            skipinitialspace=b" " in piece,  # it takes half as long again
            skip_blank_lines=False,
            low_memory=False,
        )
        # pandas is much faster at text that it finds by itself, so it is told only of what it took for numbers.
        misread = [] if as_text else [index for index in text if infer_dtype(frame[index]) != "string"]
        return parse(piece, misread) if misread else frame

    frames = in_threads(parse, rows.pieces())
    # Where a column's pieces differ in type, it holds both numbers and text, and is sorted out later.
    columns = (series for _, series in pd.concat(frames, ignore_index=True).items())
    return [series.array if isinstance(series.dtype, pd.StringDtype) else series.to_numpy() for series in columns]
