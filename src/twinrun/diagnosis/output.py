"""The numbers that a script printed while and after it trained."""

import math
import re
from collections import Counter, defaultdict
from dataclasses import dataclass, replace

from twinrun.recording.trace import Trace

NUMBER = re.compile(
    r"(?<![\w.])[-+]?(?:(?:\d{1,3}(?:,\d{3})+(?![\d,])|\d+)(?:\.\d+)?(?:e[-+]?\d{1,3}(?!\d))?|(?:nan|inf)\b)",
    re.IGNORECASE,
)
_NO_SCORE = re.compile(
    r"\d\d?:\d\d(?::\d\d)?(?:[.,]\d+)?"  # a clock
    r"|(?<!\S)\.{0,2}/\S+"  # a path
    r"|(?<![\w.])[\d.]+ ?(?:[mµun]?s|secs?|seconds|min|minutes|[kKMG]i?B|\w+/s(?:ec)?|\w+ per second)\b"
    r"|(?i:(?<![a-z])(?:(?:run|wall)?time|took|elapsed|duration|seconds?|secs?|speed|throughput|[sf]ps|mfu|eta|memory"
    r"|wall|lr|learning.rate|version)(?![a-z]))\w*\W{0,4}(?:[a-z]+\W{1,3})?[\d.e+-]+"
)
_COUNTS_A_SCORE = re.compile(
    r"correct|right|wrong|error|mistake|acc|score|hit|reward|return|\d ?(/|of|out of) ?\d|\d ?%", re.I
)
_NAMES_A_SCORE = re.compile(r"\b(acc|accuracy|score|f|auc|loss|error|recall|r?mse|mae|reward|return)$")  # f as in F1
_KIND_OF_SCORE = re.compile(r"\b(train|val|test|best|root)")
_MOST_LINES = 4000  # of those that differ, at each end of the output


@dataclass(frozen=True)
class Printed:
    line: str
    label: str  # the words before it
    place: int  # among the line's numbers
    value: float
    unit: float  # of its last digit
    may_be_setting: bool  # it is as round as 0.01 or 100.0, or stands in the command, and is called no score

    @property
    def is_precise(self) -> bool:
        return self.unit < 1e-3 * abs(self.value) and not self.may_be_setting

    def is_named_like(self, other: "Printed") -> bool:
        """Whether both are called the same score, like "test mse" and "MSE", and not of different rows or weights."""
        names = [found[0] if (found := _NAMES_A_SCORE.search(number.label)) else None for number in (self, other)]
        kinds = [set(_KIND_OF_SCORE.findall(number.label)) for number in (self, other)]
        return names[0] is not None and names[0] == names[1] and (kinds[0] == kinds[1] or not all(kinds))

    def stands_for(self, value: float, tolerance: float) -> bool:
        return abs(self.value - value) <= 0.51 * self.unit + tolerance * abs(value)

    def agrees(self, other: "Printed", tolerance: float, may_tip: bool = False) -> bool:
        """`may_tip`: rounding has parted the two values, and so may have tipped their last digit."""
        if not (math.isfinite(self.value) and math.isfinite(other.value)):
            return repr(self.value) == repr(other.value)
        tips = self.unit != other.unit or (may_tip and self.unit < 1)
        return abs(self.value - other.value) <= tips * 0.51 * (self.unit + other.unit) + tolerance * abs(self.value)

    def agrees_in_any_unit(self, other: "Printed", tolerance: float, may_tip: bool = False) -> bool:
        percent = [replace(self, value=self.value * scale, unit=self.unit * scale) for scale in (100, 0.01)]
        return any(number.agrees(other, tolerance, may_tip) for number in (self, *percent))


Numbers = dict[str, list[list[Printed]]]  # by the wording around them: the numbers of each such line


def differing_numbers(a: Trace, b: Trace) -> tuple[Numbers, Numbers, Numbers]:
    """Return the numbers in the lines that only A prints, that only B prints, and in the last lines that both do."""
    of_a, of_b = (trace.printed().split("\n") for trace in (a, b))
    if max(a.ranks, b.ranks) > 1:  # ranks write in any order
        of_a, of_b = sorted(of_a), sorted(of_b)
    unsteady = a.unsteady_numbers | b.unsteady_numbers
    if of_a == of_b:
        return {}, {}, _numbers(of_a[-20:], a.command, unsteady)
    shared = Counter(of_a) & Counter(of_b)
    only = [_without(lines, shared.copy()) for lines in (of_a, of_b)]
    only = [lines if len(lines) < 2 * _MOST_LINES else lines[:_MOST_LINES] + lines[-_MOST_LINES:] for lines in only]
    in_both = [line for line in of_a[-20:] if line in shared]
    return (
        _numbers(only[0], a.command, unsteady),
        _numbers(only[1], b.command, unsteady),
        _numbers(in_both, "", unsteady),
    )


def unsteady_numbers(trace: Trace, again: Trace) -> set[tuple[str, int]]:
    """Return the printed numbers that are others in a rerun. The rest of their lines still count."""
    of_a, of_b = (
        Counter((wording, n.place, repr(n.value)) for wording, lines in side.items() for line in lines for n in line)
        for side in differing_numbers(trace, again)[:2]
    )
    return {(wording, place) for wording, place, _ in (of_a - of_b) + (of_b - of_a)}


def _without(lines: list[str], shared: Counter[str]) -> list[str]:
    kept = []
    for line in lines:
        shared[line] -= 1
        kept += [line] if shared[line] < 0 else []
    return kept


def _numbers(lines: list[str], command: str, unsteady: set[tuple[str, int]]) -> Numbers:
    """Times, rates and progress bars are left out. A whole number counts only in a line that speaks of a score."""
    arguments = {_value(found) for found in NUMBER.findall(command)}
    numbers: Numbers = defaultdict(list)
    for line in lines:
        text = _NO_SCORE.sub("", line) if "\r" not in line.rstrip() and "Warning" not in line else ""
        wording, found = " ".join(NUMBER.sub("#", text).split()), list[Printed]()
        for place, (label, spelled) in enumerate(zip(NUMBER.split(text), NUMBER.findall(text), strict=False)):
            if (wording, place) in unsteady:
                continue
            value, (digits, _, exponent) = _value(spelled), spelled.lower().partition("e")
            is_whole = digits[-1].isdigit() and "." not in digits and not exponent
            if not is_whole or (_COUNTS_A_SCORE.search(text) and not _is_counter(label, found, text)):
                unit = 10.0 ** min(int(exponent or 0) - len(digits.partition(".")[2]), 300)
                is_round = spelled == repr(value) and len(digits.replace(".", "").strip("-0")) <= 1 and not is_whole
                words = " ".join(re.findall(r"[a-z]+", label.lower()))
                may_be_setting = (is_round or value in arguments) and not _NAMES_A_SCORE.search(words)
                found.append(Printed(line.strip()[:100], words, place, value, unit, may_be_setting))
        numbers[wording] += [found] if found else []
    return {wording: rows for wording, rows in numbers.items() if rows}


def _is_counter(label: str, earlier: list[Printed], text: str) -> bool:
    """Whether a whole number says where the run is, like the 3 and the 10 in "epoch 3/10"."""
    if not earlier and not re.search(r"[A-Za-z]", label):
        return bool(
            re.match(r"\W*\d+(\s*/\s*\d+)?\s*[]|:)]|\W*\d+\s+\D*\d+\.\d|\W*(epoch|step|iter|batch)", text, re.I)
        )
    return bool(re.search(r"(epoch|step|iter\w*|batch|update|episode|fold|rank|seed|pid)\W*$", label, re.I))


def _value(spelled: str) -> float:
    return float(spelled.replace(",", ""))
