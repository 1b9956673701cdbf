"""If the sides are two versions of one text, only a changed hunk that ran can have parted them."""

from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from pathlib import PurePath

from twinrun.checkout.statements import statement_lines
from twinrun.diagnosis.facts import Fact, Places
from twinrun.recording.records import own_line
from twinrun.recording.tape import Tape


@dataclass(frozen=True)
class _Lines:
    """One side's part of a hunk."""

    all: list[str]
    run: list[str]


def hunks_that_ran(a: Tape, b: Tape) -> list[Places]:
    """Return the lines of each. A tape misses some lines, so a lone hunk counts anyhow."""
    hunks = [hunk for old, new in _versions(a, b) for hunk in _hunks(a, old, b, new)]
    if len(hunks) > 1:
        hunks = [(of_a, of_b) for of_a, of_b in hunks if of_a.run or of_b.run]
    return [
        [(side, line) for side, lines in zip("AB", hunk, strict=True) for line in lines.run or lines.all]
        for hunk in hunks
    ]


def with_hunk(fact: Fact, hunks: list[Places]) -> Fact:
    """Make a line of the likeliest hunk each side's second, unless one of its first two is in that hunk."""
    places = [place for place in fact.places if place[1]]
    hunk = hunks[0] if len(hunks) == 1 else []
    if len(hunks) > 1 and fact.operation:  # the records' causes name their own settings
        hunk = _likeliest(hunks, places)
    for side in "BA":
        changed = [line for own, line in hunk if own == side]
        named = _named(side, places)
        if changed and set(changed).isdisjoint(named[:2]):
            first = next((number for number, (own, _) in enumerate(places) if own == side), len(places))
            places.insert(first + 1, (side, next((line for line in named if line in changed), changed[0])))
    return replace(fact, places=places)


def _likeliest(hunks: list[Places], places: Places) -> Places:
    """Of several, it is one that the cause names further down, or else the last above its first line.

    There is no need for any if the cause begins with a changed line.
    """
    named = [(side, line) for side in "BA" for line in _named(side, places)]
    leading = {(side, line) for side in "BA" for line in _named(side, places)[:2]}
    if not named or any(not leading.isdisjoint(hunk) for hunk in hunks):
        return []
    above = [hunk for hunk in hunks if any(_is_above(place, named[0]) for place in hunk)]
    return next((hunk for place in named for hunk in hunks if place in hunk), above[-1] if above else [])


def _named(side: str, places: Places) -> list[str]:
    return list(dict.fromkeys(own_line(line) for own, line in places if own == side))


def _is_above(first: tuple[str, str], second: tuple[str, str]) -> bool:
    file, _, line = first[1].rpartition(":")
    other_file, _, other_line = second[1].rpartition(":")
    return (first[0], file) == (second[0], other_file) and int(line) < int(other_line)


def _versions(a: Tape, b: Tape) -> list[tuple[str, str]]:
    """Pair the files by path, and then by name. If each side has one left, those go together."""
    of_a = [file for file in a.files if file not in b.files]
    of_b = [file for file in b.files if file not in a.files]
    pairs = [(file, file) for file in a.files if file in b.files]
    for old in of_a[:]:
        if namesakes := [new for new in of_b if PurePath(new).name == PurePath(old).name]:
            pairs.append((old, namesakes[0]))
            of_a.remove(old)
            of_b.remove(namesakes[0])
    if len(of_a) == len(of_b) == 1:
        return [*pairs, (of_a[0], of_b[0])]
    return [] if of_a or of_b else pairs


def _hunks(a: Tape, old: str, b: Tape, new: str) -> list[tuple[_Lines, _Lines]]:
    if a.files[old] == b.files[new]:
        return []
    of_a = _Code(a, old)
    of_b = _Code(b, new)
    blocks = SequenceMatcher(None, of_a.texts, of_b.texts, autojunk=False).get_opcodes()
    return [(of_a.lines(i, j), of_b.lines(k, m)) for tag, i, j, k, m in blocks if tag != "equal"]


class _Code:
    """The lines of a file that hold code."""

    def __init__(self, tape: Tape, file: str) -> None:
        self._tape = tape
        self._file = file
        lines = tape.files[file]
        self._signs = statement_lines("".join(lines).encode())
        self._numbers = [
            n for n, text in enumerate(lines, start=1) if n in self._signs and text.strip()[:1] not in ("", "#")
        ]
        self.texts = [lines[number - 1].rstrip() for number in self._numbers]

    def lines(self, start: int, end: int) -> _Lines:
        numbers = self._numbers[start:end]
        run = [n for n in numbers if any(f"{self._file}:{sign}" in self._tape.sources for sign in self._signs[n])]
        return _Lines(all=[f"{self._file}:{n}" for n in numbers], run=[f"{self._file}:{n}" for n in run])
