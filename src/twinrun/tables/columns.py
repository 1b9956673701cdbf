"""Turn a Sheet's raw column into numbers, dates or categories. Each distinct cell is parsed once."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from twinrun.errors import TwinrunError, list_setting, listing
from twinrun.settings import DataSettings, DateOrder
from twinrun.tables import cells, dates
from twinrun.tables.encoder import label_key
from twinrun.tables.sheet import Cells, Sheet
from twinrun.tables.table import Column, Kind

_SAMPLE = 2000


@dataclass
class RawColumn:
    """One column of a Sheet. `guess_kind` says what it seems to hold, and `read` parses it as any kind."""

    sheet: Sheet
    index: int
    settings: DataSettings
    date_order: DateOrder | None = None  # the default for ambiguous dates; `read` sets it to what it used
    unit: str = ""  # such as kg, to strip from its numbers; `guess_kind` sets it

    @property
    def name(self) -> str:
        return self.sheet.names[self.index]

    @property
    def raw(self) -> Cells:
        return self.sheet.columns[self.index]

    def read(self, kind: Kind) -> Column:
        if kind == "categorical":
            return self._categories()
        return Column(self.name, kind, self._numbers() if kind == "numeric" else self._dates())

    def guess_kind(self) -> Kind:
        """Guess from a sample of the distinct cells. Numbers with a few typos are numeric, so `read` reports those."""
        if self.name in self.sheet.categorical:
            return "categorical"
        if self.raw.dtype.kind != "O":
            return "date" if self.raw.dtype.kind == "M" else "numeric"
        counts = np.bincount(self._codes + 1)[1:]
        sample = np.unique(np.linspace(0, len(counts) - 1, min(len(counts), _SAMPLE)).astype(int))
        texts = [(_text(self._distinct[code]), int(counts[code])) for code in sample]
        texts = [(text, count) for text, count in texts if not self._is_missing(text, cells.MISSING_NUMBER)]
        self.unit = _usual_unit([text for text, _ in texts])
        found: dict[str, list[int]] = {"numeric": [], "date": [], "word": []}
        for text, count in texts:
            found[self._kind_of_cell(text)].append(count)
        majority: Kind = "date" if sum(found["date"]) > sum(found["numeric"]) else "numeric"
        values, others = found.pop(majority), [count for counts in found.values() for count in counts]
        if not others:
            return majority if values else "categorical"
        if len(values) <= 10 and min(others) >= 3 and sum(values) >= 2 * len(values):  # 1, 2, 3, "4 or more"
            return "categorical"
        has_decimals = sum(values) > sum(others) and len(values) > 3 and cells.decimal_votes(text for text, _ in texts)
        few_words = sum(values) >= 9 * sum(others) or (len(others) <= 3 and len(values) > 2 * len(others))
        return majority if has_decimals or few_words else "categorical"

    def as_written(self) -> list[str]:
        texts = [cell if isinstance(cell, str) else _text(cell) for cell in self._distinct]
        return [texts[code] if code >= 0 else "" for code in self._codes]

    def distinct_count(self) -> int:
        return len(self._distinct)

    def clock_forms(self) -> set[int]:
        texts = [_text(cell) for cell in self._distinct[:_SAMPLE]]
        return dates.clock_forms([text for text in texts if not self._is_missing(text, cells.MISSING_NUMBER)])

    def words_per_cell(self) -> float:
        return float(np.mean([len(_text(cell).split()) for cell in self._distinct[:_SAMPLE]]))

    @cached_property
    def _factorized(self) -> tuple[NDArray[np.intp], NDArray[Any]]:
        """Each row's index into the distinct cells, or -1 if it is empty; and those cells."""
        codes, distinct = pd.factorize(self.raw)
        return codes, np.asarray(distinct)

    @property
    def _codes(self) -> NDArray[np.intp]:
        return self._factorized[0]

    @property
    def _distinct(self) -> NDArray[Any]:
        return self._factorized[1]

    @cached_property
    def _declared_missing(self) -> set[str]:
        return set(map(label_key, self.settings.missing))

    def _is_missing(self, text: str, spellings: frozenset[str]) -> bool:
        return text.casefold() in spellings or (
            bool(self._declared_missing) and label_key(text) in self._declared_missing
        )

    def _kind_of_cell(self, text: str) -> str:
        if cells.DATE.fullmatch(text):
            return "date"
        return "numeric" if cells.is_number(self._without_unit(text)) else "word"

    def _without_unit(self, text: str) -> str:
        number, unit = cells.split_unit(text) if self.unit else (text, "")
        return number if unit == self.unit else text

    def _numbers(self) -> NDArray[np.float64]:
        if self.raw.dtype.kind == "M":
            return dates.to_days(self.raw)
        if self.raw.dtype.kind != "O":
            values = np.asarray(self.raw, np.float64)
        else:
            cleaned = [
                self._without_unit(cells.clean(cell)) if isinstance(cell, str) else cell for cell in self._distinct
            ]
            decimal = self._decimal([cell for cell in cleaned if isinstance(cell, str)])
            parsed = [cells.to_number(cell, decimal) if isinstance(cell, str) else cell for cell in cleaned]
            unread = (code for code, number in enumerate(parsed) if number is None)
            if unreadable := [code for code in unread if not self._is_missing(cleaned[code], cells.MISSING_NUMBER)]:
                raise self._unreadable(unreadable, f"a number in {self.unit}" if self.unit else "a number")
            values = np.array([*parsed, None], np.float64)[self._codes]  # the last entry is for the code -1
        if markers := [n for text in self.settings.missing if (n := cells.to_number(text, "point")) is not None]:
            values = np.where(np.isin(values, markers), np.nan, values)
        if (infinite := np.isinf(values)).any():
            line = self.sheet.lines[infinite.argmax()]
            self.sheet.notes.append(f"took infinity in {self.name!r} as missing (first in line {line})")
            values = np.where(infinite, np.nan, values)
        return values

    def _decimal(self, texts: list[str]) -> cells.Decimal:
        if self.settings.decimal != "auto":
            return self.settings.decimal
        votes = cells.decimal_votes(texts[:_SAMPLE])
        if ("point" in votes) != ("comma" in votes):
            return "point" if "point" in votes else "comma"
        if "either" in votes and self.sheet.decimal is None:
            raise TwinrunError(
                f"In the column {self.name!r}, the mark in {votes['either']!r} may start decimals or separate "
                "thousands. Set data.decimal=point or data.decimal=comma, for the mark that starts decimals."
            )
        return self.sheet.decimal or "point"

    def _dates(self) -> NDArray[np.float64]:
        if self.raw.dtype.kind == "M":
            return dates.to_days(self.raw)
        if self.raw.dtype.kind != "O":
            numbers = self._numbers()
            if 3000 < np.nanmin(numbers, initial=np.inf) < 1e5:
                return numbers - dates.SERIAL_OF_1970
        texts = [_text(cell) for cell in self._distinct]  # numbers that get here are like 2024 or 20240131
        days = dates.parse_dates(texts, self._order(texts))
        gaps = cells.MISSING_NUMBER | {"0000-00-00", "0"}
        if unreadable := [code for code in np.flatnonzero(np.isnan(days)) if not self._is_missing(texts[code], gaps)]:
            raise self._unreadable(unreadable, "a date")
        return np.append(days, np.nan)[self._codes]

    def _order(self, texts: list[str]) -> DateOrder | None:
        """Decide whether the day, the month or the year comes first, or ask for data.date_order."""
        if self.settings.date_order != "auto":
            self.date_order = self.settings.date_order
            return self.date_order
        votes = dates.order_votes(texts)
        if "year" in votes and self.date_order == "year_first":
            return self.date_order
        if self.date_order == "year_first":
            self.date_order = None
        if "day_first" in votes and "month_first" in votes:
            raise TwinrunError(
                f"The column {self.name!r} has both {votes['day_first']!r} and {votes['month_first']!r}. "
                f"Write its dates in one order, or leave it out with {list_setting('data.ignore', self.name)}."
            )
        if "day_first" in votes or "month_first" in votes:
            self.date_order = "day_first" if "day_first" in votes else "month_first"
        elif "either" in votes and self.date_order is None:
            raise TwinrunError(
                f"In the column {self.name!r}, {votes['either']!r} may have the day or the month first. "
                "Set data.date_order=day_first or data.date_order=month_first."
            )
        elif "year" in votes and self.date_order is None:
            raise TwinrunError(
                f"In the column {self.name!r}, {votes['year']!r} may have the year first or last. "
                "Set data.date_order to year_first, day_first or month_first."
            )
        return self.date_order

    def _categories(self) -> Column:
        """Spellings that differ only in case or padding are one label, shown as the commonest of them."""
        texts = [_text(cell) for cell in self._distinct]
        if self.sheet.decimal == "comma":
            texts = [text.replace(",", ".") if text.replace(",", "", 1).isdecimal() else text for text in texts]
        missing = cells.MISSING if "+" in texts else cells.MISSING | cells.DASHES
        counts = np.bincount(self._codes + 1, minlength=len(texts) + 1)[1:]
        keys = [None if self._is_missing(text, missing) else label_key(text) for text in texts]
        spelling: dict[str, str] = {}
        for code in np.argsort(-counts, kind="stable"):
            if (key := keys[code]) is not None:
                spelling.setdefault(key, texts[code])
        places = {key: place for place, key in enumerate(sorted(spelling, key=_numbers_first))}
        codes = np.array([*(-1 if key is None else places[key] for key in keys), -1], np.int32)[self._codes]
        return Column(self.name, "categorical", codes, tuple(spelling[key] for key in places))

    def _unreadable(self, codes: list[Any], expected: str) -> TwinrunError:
        texts = list(dict.fromkeys(_text(self._distinct[code])[:40] for code in codes))
        line = self.sheet.lines[np.argmax(self._codes == codes[0])]
        others = f" Nor {'are' if texts[2:] else 'is'} {listing(map(repr, texts[1:]), 9)}." if texts[1:] else ""
        missing, them = list_setting("data.missing", *self.settings.missing, *texts[:10]), "them" if others else "it"
        return TwinrunError(
            f"Line {line} of {self.sheet.path.name} has {texts[0]!r} in the column {self.name!r}, which is not "
            f"{expected}.{others} Mend {them}, or take {them} as missing with {missing}. "
            "When training, data.categorical or data.ignore can also name the column."
        )


def _text(cell: object) -> str:
    if isinstance(cell, float | np.floating) and cell.is_integer():
        cell = int(cell)
    return cells.clean(str(cell))


def _usual_unit(texts: list[str]) -> str:
    """Return the unit that most cells have, if any. As 1a and 2a are codes, it takes a space or many numbers."""
    units = Counter(cells.split_unit(text)[1] for text in texts if len(texts) > 10 or " " in text)
    del units[""]
    return next((unit for unit, count in units.items() if count > len(texts) / 2), "")


def _numbers_first(key: str) -> tuple[bool, float, str]:
    number = cells.to_number(key, "point")
    return number is None, number or 0, key
