"""Dates in their usual spellings, as days since 1970."""

import re
import warnings
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

DateOrder = Literal["day_first", "month_first"]
SERIAL_OF_1970 = 25569  # spreadsheets count days from the end of 1899
_YEAR_LAST = re.compile(r"(\d\d?)([-/.])(\d\d?)\2(\d{4}|\d\d)(?!\d)")


def to_days(stamps: NDArray[Any]) -> NDArray[np.float64]:
    return np.asarray((stamps - np.datetime64(0, "s")) / np.timedelta64(1, "D"), np.float64)


def order_votes(texts: Sequence[str]) -> dict[str, str]:
    """Map each order to a date that proves it, and 'either' to one like 01/02/2024."""
    votes: dict[str, str] = {}
    for text in texts:
        if found := _YEAR_LAST.match(text):
            first, second = int(found[1]), int(found[3])
            if first > 12 or second > 12 or found[2] == ".":  # no one writes months first with dots
                votes.setdefault("month_first" if second > 12 else "day_first", text)
            elif first != second:
                votes.setdefault("either", text)
    return votes


def parse_dates(texts: Sequence[str], order: DateOrder | None) -> NDArray[np.float64]:
    """Return NaN for what is no date. Times with an offset are taken in UTC."""

    def year_first(found: re.Match[str]) -> str:
        day, month = (found[1], found[3]) if order == "day_first" else (found[3], found[1])
        year = found[4] if len(found[4]) == 4 else ("19" if found[4] > "68" else "20") + found[4]
        return f"{year}-{month:0>2}-{day:0>2}"

    # Rewritten by us, because pandas would swap day and month for just those rows that need it.
    series = pd.Series([_YEAR_LAST.sub(year_first, t, 1) if _YEAR_LAST.match(t) else t for t in texts], dtype=object)
    days = np.full(len(series), np.nan)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for spelling in ("ISO8601", "mixed"):  # the first is a hundred times as fast
            todo = np.isnan(days)
            stamps = pd.to_datetime(series[todo], format=spelling, errors="coerce", utc=True)
            days[todo] = to_days(stamps.dt.tz_convert(None).to_numpy())
    return days
