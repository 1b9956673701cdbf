"""Turn a Sheet's raw column into numbers, dates or categories. Each distinct cell is parsed once."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from twinrun.errors import TwinrunError, list_setting, listing
from twinrun.settings import DataSettings, DateOrder
from twinrun.tables import cells, dates
from twinrun.tables.labels import by_key, case_may_matter, gaps_or_labels, label_key
from twinrun.tables.refusals import StrayCells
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
    sign: str = ""  # the currency or percent sign of its numbers; `read` sets it
    known_labels: frozenset[str] | None = None  # a trained model's, which then decide what is a label

    @property
    def name(self) -> str:
        return self.sheet.names[self.index]

    @property
    def raw(self) -> Cells:
        return self.sheet.columns[self.index]

    @property
    def is_declared(self) -> bool:
        """Whether a DataFrame declares it categorical. Its labels are then as their author wants them."""
        return self.name in self.sheet.categorical

    def read(self, kind: Kind) -> Column:
        if kind == "categorical":
            return self._categories()
        return Column(self.name, kind, self._numbers() if kind == "numeric" else self._dates())

    def guess_kind(self) -> Kind:
        """Guess from a sample of the distinct cells. Numbers with a few typos are numeric, so `read` reports those."""
        if self.is_declared:
            return "categorical"
        if self.raw.dtype.kind != "O":
            return "date" if self.raw.dtype.kind == "M" else "numeric"
        counts = self._counts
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

    def repeats(self) -> NDArray[np.intp]:
        """Return a code for each row whose cell occurs again, and -1 for the other rows and for gaps."""
        repeated = [code for code in np.flatnonzero(self._counts > 1) if not self._is_gap(_text(self._distinct[code]))]
        return np.where(np.isin(self._codes, repeated), self._codes, -1)

    def doubtful_gaps(self) -> list[str]:
        """Return the cells that could be a gap or a label, and that no setting decides."""
        gaps = [text for text in self._texts if self._is_gap(text)]
        undecided = [text for text in gaps if not self._is_missing(text, frozenset())]
        return gaps_or_labels(undecided, [text for text in self._texts if text not in gaps]) if undecided else []

    def some_texts(self) -> list[str]:
        """Return the first distinct cells that are no gaps."""
        texts = [_text(cell) for cell in self._distinct[:_SAMPLE]]
        return [text for text in texts if not self._is_missing(text, cells.MISSING_NUMBER)]

    def clock_forms(self) -> set[int]:
        return dates.clock_forms(self.some_texts())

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
    def _counts(self) -> NDArray[np.intp]:
        return np.bincount(self._codes + 1, minlength=len(self._distinct) + 1)[1:]

    @cached_property
    def _texts(self) -> list[str]:
        return [_text(cell) for cell in self._distinct]

    @cached_property
    def _declared_real(self) -> set[str]:
        if self.settings.legacy:
            return set(self.settings.not_missing)
        return {*self.settings.not_missing, *(self.known_labels or ())} - set(self.settings.missing)

    @cached_property
    def _declared_missing(self) -> set[str]:
        return set(map(label_key, self.settings.missing))

    def _is_missing(self, text: str, spellings: frozenset[str]) -> bool:
        return text.casefold() in spellings or (
            bool(self._declared_missing) and label_key(text) in self._declared_missing
        )

    def _is_gap(self, text: str) -> bool:
        """Whether a cell among labels stands for no value."""
        return text not in self._declared_real and self._is_missing(text, self._gap_words)

    @cached_property
    def _gap_words(self) -> frozenset[str]:
        if self.is_declared and not self.settings.legacy:
            return frozenset({""})
        has_plus = any(_text(cell) == "+" for cell in self._distinct if isinstance(cell, str) and "+" in cell)
        return cells.MISSING if has_plus else cells.MISSING | cells.DASHES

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
            if not self.settings.legacy:
                parsed = self._with_one_sign(cleaned, parsed)
            values = np.array([*parsed, None], np.float64)[self._codes]  # the last entry is for the code -1
        if markers := missing_numbers(self.settings):
            values = np.where(np.isin(values, markers), np.nan, values)
        if (infinite := np.isinf(values)).any():
            line = self.sheet.lines[infinite.argmax()]
            self.sheet.notes.append(f"took infinity in {self.name!r} as missing (first in line {line})")
            values = np.where(infinite, np.nan, values)
        return values

    def _with_one_sign(self, cleaned: list[Any], parsed: list[float | None]) -> list[float | None]:
        """Refuse numbers in several currencies, and make fractions of percentages, as a spreadsheet does."""
        signs = [cells.sign_of(cell) if isinstance(cell, str) else "" for cell in cleaned]
        examples: dict[str, int] = {}  # sign -> the first distinct cell that has it
        markers = missing_numbers(self.settings)
        for code, (sign, number) in enumerate(zip(signs, parsed, strict=True)):
            if number and number not in markers:  # zero is the same in any unit
                examples.setdefault(sign or cells.SIGN_OF_CURRENCY.get(self.unit, ""), code)
        if "%" not in examples:
            examples.pop("", None)  # $5 and 5 are the same, while beside 10%, 5 could be 5% or 500%
        if len(examples) > 1:
            first, second, *_ = (f"{self._texts[code]!r} in line {self._line_of(code)}" for code in examples.values())
            raise TwinrunError(
                f"The column {self.name!r} has {first} and {second}. Write its numbers in one unit, or leave it out "
                f"with {list_setting('data.ignore', self.name)}."
            )
        self.sign = next(iter(examples), "")
        pairs = zip(signs, parsed, strict=True)
        return [cells.from_percent(number) if number and sign == "%" else number for sign, number in pairs]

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
        texts = self._texts  # numbers that get here are like 2024 or 20240131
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
        texts = self._texts
        if self.sheet.decimal == "comma":
            texts = [text.replace(",", ".") if text.replace(",", "", 1).isdecimal() else text for text in texts]
        real: set[str] = set()
        if self.known_labels is None and not self.settings.legacy:
            real = set(self.doubtful_gaps()) - self.sheet.gap_words
        by_frequency = (texts[code] for code in np.argsort(-self._counts, kind="stable"))
        label_of = self._fold(text for text in by_frequency if text in real or not self._is_gap(text))
        labels = sorted(set(label_of.values()), key=_numbers_first)
        place_of = {label: place for place, label in enumerate(labels)}
        places = [place_of[label_of[text]] if text in label_of else -1 for text in texts]
        written = ((cell, label_of.get(text)) for cell, text in zip(self._texts, texts, strict=True))
        spellings = {cell: label for cell, label in written if label is not None and cell != label}
        return Column(
            self.name, "categorical", np.array([*places, -1], np.int32)[self._codes], tuple(labels), spellings
        )

    def _fold(self, spellings: Iterable[str]) -> dict[str, str]:
        """Map each spelling to its label. Of those that are one label, the first gives it its name."""
        mode = self.settings.labels
        if self.known_labels is not None:
            mode = "exact"  # the encoder matches them to its categories
        elif mode == "auto" and self.settings.legacy:
            mode = "fold"
        elif mode == "auto" and self.is_declared:
            mode = "exact"
        label_of = {}
        for alike in by_key(spellings).values():
            apart = mode == "exact" or (mode == "auto" and case_may_matter(alike))
            for spelling in alike:
                label_of[spelling] = spelling if apart else alike[0]
        return label_of

    def _line_of(self, code: int) -> int:
        return int(self.sheet.lines[np.argmax(self._codes == code)])

    def _unreadable(self, codes: list[Any], expected: str) -> StrayCells:
        texts = list(dict.fromkeys(_text(self._distinct[code])[:40] for code in codes))
        others = f" Nor {'are' if texts[2:] else 'is'} {listing(map(repr, texts[1:]), 9)}." if texts[1:] else ""
        return StrayCells(
            f"Line {self._line_of(codes[0])} of {self.sheet.path.name} has {texts[0]!r} in the column {self.name!r}, "
            f"which is not {expected}.{others}",
            texts[:10],
        )


def missing_numbers(settings: DataSettings) -> list[float]:
    """Return the numbers that data.missing names."""
    numbers = []
    for text in settings.missing:
        if (number := cells.to_number(text, "point")) is not None:
            is_percentage = cells.sign_of(text) == "%" and not settings.legacy
            numbers.append(cells.from_percent(number) if is_percentage else number)
    return numbers


def _text(cell: object) -> str:
    if isinstance(cell, float | np.floating) and cell.is_integer():
        cell = int(cell)
    return cells.clean(str(cell))


def _usual_unit(texts: list[str]) -> str:
    """Return the unit that most cells have, if any. As 1a and 2a are codes, it takes a space or many numbers."""
    units = Counter(cells.split_unit(text)[1] for text in texts if len(texts) > 10 or " " in text)
    del units[""]
    return next((unit for unit, count in units.items() if count > len(texts) / 2), "")


def _numbers_first(label: str) -> tuple[bool, float, str, str]:
    key = label_key(label)
    number = cells.to_number(key, "point")
    return number is None, number or 0, key, label
