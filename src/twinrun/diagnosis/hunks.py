"""If the sides are two versions of one text, and just one changed hunk ran, nothing else can have parted them."""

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


def sole_hunk(a: Tape, b: Tape) -> Places:
    """Return the lines of the one changed hunk that ran. A tape misses some lines, so a lone hunk counts anyhow."""
    hunks = [hunk for old, new in _versions(a, b) for hunk in _hunks(a, old, b, new)]
    hunks = [(of_a, of_b) for of_a, of_b in hunks if of_a.run or of_b.run] or hunks
    if len(hunks) != 1:
        return []
    return [(side, line) for side, lines in zip("AB", hunks[0], strict=True) for line in lines.run or lines.all]


def with_hunk(fact: Fact, hunk: Places) -> Fact:
    """Make a line of the hunk each side's second, unless one of its first two is in the hunk."""
    places = [place for place in fact.places if place[1]]
    for side in "BA":
        changed = [line for own, line in hunk if own == side]
        named = list(dict.fromkeys(own_line(line) for own, line in places if own == side))
        if changed and set(changed).isdisjoint(named[:2]):
            first = next((number for number, (own, _) in enumerate(places) if own == side), len(places))
            places.insert(first + 1, (side, next((line for line in named if line in changed), changed[0])))
    return replace(fact, places=places)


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
