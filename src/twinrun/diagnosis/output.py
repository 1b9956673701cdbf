"""The numbers that a script printed while and after it trained."""

import re
from collections import defaultdict
from dataclasses import dataclass, replace

from twinrun.trace.trace import Trace

_NUMBER = re.compile(r"(?<![\w.])-?\d+(?:\.\d+)?(?:[eE][-+]?\d{1,2}(?!\d))?")
_NO_SCORE = re.compile(
    r"\d\d?:\d\d(?::\d\d)?(?:[.,]\d+)?"  # a clock
    r"|(?<!\S)\.{0,2}/\S+"  # a path
    r"|[\d.]+ ?(?:[mµun]?s|secs?|seconds|min|minutes|[kKMG]i?B|\w+/s(?:ec)?|\w+ per second)\b"
    r"|(?i:time|took|elapsed|duration|seconds|secs|speed|throughput|memory|wall|\blr|version)"
    r"\w*\W{0,4}(?:[a-z]+\W{1,3})?[\d.e+-]+"
)


@dataclass(frozen=True)
class Printed:
    line: str
    value: float
    unit: float  # of its last digit
    may_be_setting: bool  # it is as round as 0.01 or 100.0, or stands in the command

    @property
    def is_precise(self) -> bool:
        return self.unit < 1e-3 * abs(self.value) and not self.may_be_setting

    def stands_for(self, value: float, tolerance: float) -> bool:
        return abs(self.value - value) <= 0.51 * self.unit + tolerance * abs(value)

    def agrees(self, other: "Printed", tolerance: float) -> bool:
        allowed = 0 if self.unit == other.unit else 0.51 * (self.unit + other.unit)
        return abs(self.value - other.value) <= allowed + tolerance * abs(self.value)

    def agrees_in_any_unit(self, other: "Printed", tolerance: float) -> bool:
        percent = [replace(self, value=self.value * scale, unit=self.unit * scale) for scale in (100, 0.01)]
        return any(number.agrees(other, tolerance) for number in (self, *percent))


def printed_numbers(trace: Trace) -> dict[str, list[Printed]]:
    """Group the numbers with decimals by the wording around them. Times, rates and progress bars are left out."""
    arguments = set(map(float, _NUMBER.findall(trace.command)))
    numbers: dict[str, list[Printed]] = defaultdict(list)
    for line in trace.printed().split("\n"):
        text = _NO_SCORE.sub("", line) if "\r" not in line.rstrip() and "Warning" not in line else ""
        wording = _NUMBER.sub("#", text).strip()
        for found in _NUMBER.findall(text) if wording not in trace.unsteady_lines else ():
            digits, _, exponent = found.lower().partition("e")
            if "." in digits:
                value, unit = float(found), 10.0 ** (int(exponent or 0) - len(digits.partition(".")[2]))
                is_round = found == repr(value) and len(digits.replace(".", "").strip("-0")) <= 1
                numbers[wording].append(Printed(line.strip()[:100], value, unit, is_round or value in arguments))
    return dict(numbers)
