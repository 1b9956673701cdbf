"""The smallest parts in which two sequences of lines, or of arguments, differ."""

from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import product
from pathlib import Path
from typing import Literal

ChangeKind = Literal["hunk", "argument", "environment"]
_ALIKE = 0.6  # the share of a line that must stay, for it to count as edited and not as replaced
_MOST_PAIRS = 10_000  # of lines in a hunk, beyond which they are not matched up


@dataclass(frozen=True, eq=False)
class Edit:
    """One line, argument or variable, as A and as B have it. None means that a side lacks it."""

    kind: ChangeKind
    name: str  # of the argument or the variable
    a: str | None
    b: str | None
    file: Path | None = None  # B's
    lines: tuple[int, int] = (0, 0)  # its place in A's file and in B's


Change = tuple[Edit, ...]  # a hunk's lines, or one argument or variable
Part = str | Change  # of a sequence: what both sides have, or where they differ


def mixture(parts: Sequence[Part], undone: Set[Edit]) -> list[str]:
    """Return B's sequence, with A's version of the edits that are undone."""
    items: list[str | None] = []
    for part in parts:
        items += [part] if isinstance(part, str) else [edit.a if edit in undone else edit.b for edit in part]
    return [item for item in items if item is not None]


def changes_in(parts: Sequence[Part]) -> list[Change]:
    return [part for part in parts if not isinstance(part, str)]


def line_parts(a: list[str], b: list[str], file: Path) -> list[Part]:
    parts: list[Part] = []
    for tag, a_start, a_end, b_start, b_end in SequenceMatcher(None, a, b, autojunk=False).get_opcodes():
        if tag == "equal":
            parts += b[b_start:b_end]
            continue
        hunk, a_line, b_line = [], a_start + 1, b_start + 1
        for old, new in _paired(a[a_start:a_end], b[b_start:b_end]):
            hunk.append(Edit("hunk", "", old, new, file, (a_line, min(b_line, len(b)))))
            a_line, b_line = a_line + (old is not None), b_line + (new is not None)
        parts.append(tuple(hunk))
    return parts


def _paired(a: list[str], b: list[str]) -> Iterator[tuple[str | None, str | None]]:
    """Match each old line with its new form: the two most alike first, and then those above and below them."""
    if 0 < len(a) * len(b) <= _MOST_PAIRS:
        pairs = product(range(len(a)), range(len(b)))
        likeness, i, j = max((SequenceMatcher(None, a[i].strip(), b[j].strip()).ratio(), i, j) for i, j in pairs)
        if likeness >= _ALIKE:
            yield from _paired(a[:i], b[:j])
            yield a[i], b[j]
            yield from _paired(a[i + 1 :], b[j + 1 :])
            return
    yield from zip(a, b, strict=True) if len(a) == len(b) else [*product(a, [None]), *product([None], b)]
