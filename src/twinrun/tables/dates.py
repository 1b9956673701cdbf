"""Dates in their usual spellings, as days since 1970."""

import re
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from twinrun.settings import DateOrder
from twinrun.tables.cells import MONTH

SERIAL_OF_1970 = 25569  # spreadsheets count days from the end of 1899
_YEAR_LAST = re.compile(r"(\d\d?)([-/.])(\d\d?)\2(\d{4}|\d\d)(?!\d)")
_CLOCK = re.compile(r"(\d{1,3}):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))? ?(am|pm)?", re.IGNORECASE)
_NAMED_MONTH = re.compile(rf"(?:(\d\d?)[- ]?)?({MONTH}),?[- ]?(\d\d)(?![\d,a-z]| \d{{4}})", re.IGNORECASE)


def to_days(stamps: NDArray[Any]) -> NDArray[np.float64]:
    return np.asarray((stamps - np.datetime64(0, "s")) / np.timedelta64(1, "D"), np.float64)


def order_votes(texts: Sequence[str]) -> dict[str, str]:
    """Map each order to a date that proves it, 'either' to one like 01/02/2024, and 'year' to one like 24-01-15."""
    votes: dict[str, str] = {}
    dates = [found for text in texts if (found := _YEAR_LAST.match(text))]
    for found in dates:
        first, second = int(found[1]), int(found[3])
        if first > 12 or second > 12 or found[2] == ".":  # no one writes months first with dots
            votes.setdefault("month_first" if second > 12 else "day_first", found.string)
        elif first != second:
            votes.setdefault("either", found.string)
    if dates and all(len(d[1]) == len(d[4]) == 2 and int(d[3]) <= 12 and 1 <= int(d[4]) <= 31 for d in dates):
        votes["year"] = dates[0].string
        if len({d[1] for d in dates}) < len({d[4] for d in dates}):  # a table has more days than years, as a rule
            return {"year": dates[0].string}
    return votes


def parse_dates(texts: Sequence[str], order: DateOrder | None) -> NDArray[np.float64]:
    """Return NaN for what is no date. Times with an offset are taken in UTC."""
    series = pd.Series([_spell_out(text, order) for text in texts], dtype=object)
    days = np.array([_clock_days(text) for text in texts], np.float64)  # pandas would put them on today's date
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for spelling in ("ISO8601", "mixed"):  # the first is a hundred times as fast
            todo = np.isnan(days)
            stamps = pd.to_datetime(series[todo], format=spelling, errors="coerce", utc=True)
            days[todo] = to_days(stamps.dt.tz_convert(None).to_numpy())
    return days


def clock_forms(texts: Sequence[str]) -> set[int]:
    """If all are times such as 08:15 or 1:33:05, return the numbers of colons that they have."""
    return {text.count(":") for text in texts} if all(map(_CLOCK.fullmatch, texts)) else set()


def _clock_days(text: str) -> float:
    if not (found := _CLOCK.fullmatch(text)):
        return np.nan
    hours = int(found[1]) % 12 + 12 * (found[4].lower() == "pm") if found[4] else int(found[1])
    return (hours + int(found[2]) / 60 + float(found[3] or 0) / 3600) / 24


def _spell_out(text: str, order: DateOrder | None) -> str:
    """Leave pandas nothing to guess: it swaps day and month row by row, and takes the century from today's date."""
    if found := _YEAR_LAST.match(text):
        first, second, last = found[1], found[3], found[4]
        orders = {"day_first": (last, second, first), "year_first": (first, second, last)}
        year, month, day = orders.get(order or "", (last, first, second))
        valid = int(month) <= 12 and int(day) <= 31
        return f"{_in_full(year)}-{month:0>2}-{day:0>2}{text[found.end() :]}" if valid else ""
    if found := _NAMED_MONTH.match(text):
        return f"{found[1] or 1} {found[2]} {_in_full(found[3])}{text[found.end() :]}"
    return text


def _in_full(year: str) -> str:
    return year if len(year) == 4 else ("19" if year >= "50" else "20") + year
