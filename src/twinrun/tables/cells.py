"""What one cell's text means: a missing value, a number or a word."""

import math
import re
import unicodedata
from collections.abc import Iterable
from fractions import Fraction
from typing import Literal

Decimal = Literal["point", "comma"]

_SPREADSHEET_ERRORS = frozenset({"#n/a", "#na", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!", "#nv"})
_EXPORTED_NULLS = frozenset({"nan", "-nan", "nat", "<na>", "null", "(null)", "\\n"})
MISSING = _SPREADSHEET_ERRORS | _EXPORTED_NULLS | {"", "na", "n/a", "n.a.", "n.a", "?", "??", "missing"}
DASHES = frozenset({"-", "--", "---", "–", "—", "."})
# Among numbers these mean "no value". Among words they may be real answers.
MISSING_NUMBER = MISSING | DASHES | {"none", "nil", "unknown", "n.d.", "nd", "..", "..."}

_UNPRINTABLE = re.compile(r"\x1b\[[0-9;]*m|[\x00\ufeff\u200b]")
_CURRENCY = "[$€£¥₹]"
_SIGN = re.compile(f"%|{_CURRENCY}")
SIGN_OF_CURRENCY = {"EUR": "€", "USD": "$", "GBP": "£", "CHF": "CHF"}
_WITH_SYMBOLS = re.compile(
    rf"(\()?([-+]?) ?{_CURRENCY}? ?([-+]?[\d.,' ’]*\d[.,]?(?:[eE][-+]?\d+)?) ?(?:%|{_CURRENCY})?(?(1)\))"
)


def _number_pattern(decimal: str, grouping: str) -> re.Pattern[str]:
    # Groups of two are Indian: 12,34,567.
    whole = rf"\d+|[1-9]\d{{0,2}}(?:[{grouping}' ’]\d{{3}})+|[1-9]\d?(?:,\d\d)+,\d{{3}}"
    return re.compile(rf"[-+]?(?:(?:{whole})(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][-+]?\d+)?")


_NUMBER = {"point": _number_pattern(".", ","), "comma": _number_pattern(",", ".")}
_TO_PYTHON = {"point": str.maketrans("", "", ",' ’"), "comma": str.maketrans(",", ".", ".' ’")}
MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_WEEKDAY = r"(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? "
DATE = re.compile(
    rf"(?:\d{{4}}([-/.])\d\d?\1\d\d?|\d\d?([-/.])\d\d?\2(?:\d{{4}}|\d\d)"
    rf"|\d{{4}}-[01]\d|(?:0?[1-9]|1[0-2])/(?:19|20)\d\d|{MONTH}-(?:\d{{4}}|\d\d)"
    rf"|(?:{_WEEKDAY})?(?:\d\d?(?:st|nd|rd|th|\.)?[- ]?{MONTH},?[- ]?(?:\d{{4}}|\d\d)"
    rf"|{MONTH} (?:\d\d?(?:st|nd|rd|th)?,? )?\d{{4}}))"
    r"(?:,?[ T]\d\d?:\d\d.*)?",
    re.IGNORECASE,
)
_WITH_UNIT = re.compile(
    r"(?P<code>EUR|USD|GBP|CHF) ?(?P<amount>.+)|(?P<number>.*?\d) ?(?P<unit>(?:[^\W\d_]|°)(?:[^\W\d]|[/.]){0,7}[23²³]?)"
)


def clean(text: str) -> str:
    """Strip padding and invisible characters, and compose accents."""
    if not (text.isascii() and text.isprintable()):
        text = " ".join(unicodedata.normalize("NFC", _UNPRINTABLE.sub("", text)).split())
    return text.strip()


def to_number(text: str, decimal: Decimal) -> float | None:
    """Read a cleaned cell, with any grouping. A currency sign or a percent sign is passed over: see `sign_of`."""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).replace("−", "-")
    if not _NUMBER[decimal].fullmatch(text):
        if text.lstrip("+-").casefold() in ("inf", "infinity", "∞"):
            return float("inf")
        with_symbols = _WITH_SYMBOLS.fullmatch(text)
        if with_symbols is None:
            return None
        text = ("-" if with_symbols[1] else with_symbols[2]) + with_symbols[3]  # accountants write -5 as (5)
        if not _NUMBER[decimal].fullmatch(text):
            return None
    return float(text.translate(_TO_PYTHON[decimal]))


def sign_of(text: str) -> str:
    """Return the currency sign or the percent sign of a number, if it has one."""
    found = _SIGN.search(unicodedata.normalize("NFKC", text))
    return found[0] if found else ""


def from_percent(number: float) -> float:
    """Return what a spreadsheet stores for this percentage, to the last bit, which `number / 100` can miss."""
    return float(Fraction(repr(number)) / 100) if math.isfinite(number) else number


def is_number(text: str) -> bool:
    return to_number(text, "point") is not None or to_number(text, "comma") is not None


def is_value(text: str) -> bool:
    """Whether a cleaned cell is a number or a date in any convention."""
    return is_number(text) or bool(DATE.fullmatch(text))


def split_unit(text: str) -> tuple[str, str]:
    """Return ('72.4', 'kg') for '72.4 kg', and any other cell as it is, with no unit."""
    found = _WITH_UNIT.fullmatch(text)
    if found and not is_value(text) and is_number(number := found["amount"] or found["number"]):
        return number, found["code"] or found["unit"]
    return text, ""


def decimal_votes(texts: Iterable[str]) -> dict[str, str]:
    """Map 'point' and 'comma' to a cell that proves that mark, and 'either' to one like 1,234."""
    votes: dict[str, str] = {}
    for text in texts:
        if "." in text or "," in text:
            point, comma = to_number(text, "point"), to_number(text, "comma")
            if point != comma:
                votes.setdefault("comma" if point is None else "point" if comma is None else "either", text)
    return votes
