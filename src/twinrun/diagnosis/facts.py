"""A difference between two runs, and which differences are causes."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from twinrun.diagnosis.findings import KINDS, Cause, Kind, Line, Operation
from twinrun.errors import listing
from twinrun.recording.records import THROUGH

Places = list[tuple[str, str]]  # ("A" or "B", location), the likeliest place for the fix first

ANYTHING = frozenset(KINDS)
PASS_LENGTH: frozenset[Kind] = frozenset({"batch_size", "dropped_samples", "data_split"})
DATA: frozenset[Kind] = PASS_LENGTH | {"batch_order", "input_values", "label_alignment"}
MODEL: frozenset[Kind] = frozenset({"architecture", "train_eval_mode", "dtype"})


@dataclass(frozen=True)
class Fact:
    """Its message says only what the evidence holds."""

    kind: Kind
    step: int
    message: str
    places: Places
    values: tuple[Any, Any] = (None, None)  # A's and B's
    modules: tuple[str, ...] = ()
    moves_weights: bool = True
    follows: frozenset[Kind] = frozenset()  # any of these would bring it about, and then it is no cause
    shifts_steps: bool = False  # from here on, a step of one run is not the other's step of that number
    by_drift: bool = False  # rounding errors that have grown could bring it about
    may_follow: bool = False  # from another cause, though nothing shows that
    operation: Operation | None = None
    confirmed: bool | None = None


def causes_among(found: list[Fact]) -> list[Fact]:
    """Return the earliest fact of each kind, of those that follow from no other. The likeliest to matter is first."""

    def is_consequence(fact: Fact) -> bool:
        earlier = [other for other in found if other.step <= fact.step and other is not fact]
        explained = any(o.kind in fact.follows and (o.step < fact.step or fact.kind not in o.follows) for o in earlier)
        return explained or any(other.shifts_steps and not fact.shifts_steps for other in earlier)

    def rank(fact: Fact) -> float:
        """Twice the updates or more outweigh all but broken labels."""
        if fact.may_follow:
            return len(KINDS)
        doubled = fact.kind == "step_count" and max(fact.values) >= 2 * min(fact.values)
        return KINDS.index("target_shape") + 0.5 if doubled else KINDS.index(fact.kind)

    independent = [fact for fact in found if not is_consequence(fact)] or found[:1]
    independent.sort(key=lambda fact: (fact.step, not fact.moves_weights))
    causes: list[Fact] = []
    for fact in independent:
        alike = [cause for cause in causes if cause.kind == fact.kind]
        if all(_is_another_fault(fact, cause) for cause in alike):
            causes.append(fact)
    return sorted(causes, key=rank)


def _is_another_fault(fact: Fact, earlier: Fact) -> bool:
    """Each has been proved by a transplant of its own, and they lie at other steps or in other lines."""
    is_elsewhere = fact.step != earlier.step or set(fact.places[:2]).isdisjoint(earlier.places[:2])
    return bool(fact.confirmed and earlier.confirmed) and is_elsewhere


def cause_of(fact: Fact, sources: Mapping[str, Mapping[str, str]]) -> Cause:
    """`sources` holds the text of each side's lines. The user's first two come before those of a library."""
    places: Places = []
    for side in dict.fromkeys(side for side, _ in fact.places):
        parts = [location.partition(THROUGH) for own, location in fact.places if own == side and location]
        users, libraries = (list(dict.fromkeys(part[place] for part in parts if part[place])) for place in (0, 2))
        places += [(side, line) for line in (*users[:2], *libraries[:1], *users[2:], *libraries[1:])]
    lines = [Line(side, line, sources[side].get(line, "")) for side, line in places]
    where, evidence = [line.where for line in lines], dict(zip("ab", fact.values, strict=True))
    modules = list(filter(None, dict.fromkeys(fact.modules)))
    return Cause(fact.kind, fact.step, fact.message, where, evidence, lines, modules, fact.operation, fact.confirmed)


def both(first: str, second: str) -> Places:
    """List two locations, B's first: B is usually the script that was changed."""
    return [("B", second), ("A", first)]


def other(side: str) -> str:
    return "A" if side == "B" else "B"


def by_side(side: str, own: Any, others: Any) -> tuple[Any, Any]:
    """Return A's and B's value, given those of `side` and of the other run."""
    return (own, others) if side == "A" else (others, own)


def named(names: Iterable[str], form: str = "{}", most: int = 3) -> str:
    """Put the first few names into a form such as " For {}.". Without names, return nothing."""
    distinct = list(filter(None, dict.fromkeys(names)))
    return form.format(distinct[0] if most == 1 else listing(distinct, most)) if distinct else ""
