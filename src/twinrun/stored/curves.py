"""Compare two logs, and put what was found into words. A log shows where runs part, but never why."""

import math
from dataclasses import dataclass, replace

import numpy as np

from twinrun.errors import TwinrunError, listing
from twinrun.stored.clocks import is_time
from twinrun.stored.findings import CurveDifference, Verdict, worst
from twinrun.stored.logs import Curve, Log, bare_tag
from twinrun.stored.parting import Parting, find_parting, step_past_end
from twinrun.stored.wording import counted

Tags = tuple[str, str]

_MOST_NAMED = 3  # curves, in the first sentence
_BOOKKEEPING = ("epoch", "hp_metric", "total_flos")  # that loggers add by themselves, and that any two runs may share


@dataclass(frozen=True, kw_only=True)
class CurveComparison:
    verdict: Verdict
    differences: list[CurveDifference]
    pairs: list[Tags]  # all that were compared
    summary: list[str]
    notes: list[str]


def compare_curves(a: Log, b: Log) -> CurveComparison:
    pairs, only_a, only_b = _pair(a, b)
    found = {tags: find_parting(a.curves[tags[0]], b.curves[tags[1]]) for tags in pairs}
    partings = {tags: parting for tags, parting in found.items() if parting}
    disjoint = [tags[0] for tags in pairs if tags not in partings]
    compared = [_difference(tags, parting, a, b) for tags, parting in partings.items()]
    differences = sorted((own for own in compared if own.verdict != "identical"), key=_earliest_first)
    if only_a and only_b:  # they may be one curve under two tags. A side that merely logs more is no difference
        differences += [CurveDifference(tags=(tag, None), verdict="different") for tag in only_a]
        differences += [CurveDifference(tags=(None, tag), verdict="different") for tag in only_b]

    verdict = worst(own.verdict for own in differences)
    if verdict != "different":
        _require_evidence(partings, disjoint)
    summary = _summary(differences, partings)
    for side, tags in (("A", only_a), ("B", only_b)):
        if tags:
            summary.append(f"Only {side} logs {listing(tags, 5)}.")
    return CurveComparison(
        verdict=verdict,
        differences=differences,
        pairs=list(partings),
        summary=summary,
        notes=[*_notes_on_pairs(partings, differences, disjoint, a, b), *_notes_on_logs(a, b)],
    )


def _pair(a: Log, b: Log) -> tuple[list[Tags], list[str], list[str]]:
    """Pair by tag, then across formats, then by values. Return the pairs, and each side's tags that are left."""
    only_a = [tag for tag in a.curves if not is_time(tag)]
    only_b = [tag for tag in b.curves if not is_time(tag)]
    pairs = []
    for belong_together in (
        lambda own, other: own == other,
        lambda own, other: bare_tag(own) == bare_tag(other),
        lambda own, other: _is_renamed(a.curves[own], b.curves[other]),
    ):
        for tag in list(only_a):
            partner = next((other for other in only_b if belong_together(tag, other)), None)
            if partner is not None:
                pairs.append((tag, partner))
                only_a.remove(tag)
                only_b.remove(partner)
    return pairs, list(filter(_is_result, only_a)), list(filter(_is_result, only_b))


def _is_result(tag: str) -> bool:
    return bare_tag(tag) not in _BOOKKEEPING


def _is_renamed(a: Curve, b: Curve) -> bool:
    """Two curves that begin with the same two values, which are not equal, hardly do so by chance."""
    begin_alike = np.array_equal(a.steps[:2], b.steps[:2]) and np.array_equal(a.values[:2], b.values[:2])
    return begin_alike and len(set(a.values[:2])) == 2


def _difference(tags: Tags, parting: Parting, a: Log, b: Log) -> CurveDifference:
    difference = CurveDifference(
        tags=tags,
        verdict=parting.verdict,
        parts_at=parting.step,
        agrees_until=parting.agrees_until,
        values=parting.values,
        max_rel=parting.max_rel,
    )
    if parting.step is not None:
        return difference
    curve_a = a.curves[tags[0]]
    curve_b = b.curves[tags[1]]
    if (step := step_past_end(curve_a, curve_b, bool(a.cut_short))) is not None:
        return replace(difference, verdict="different", parts_at=step, values=(None, _value_at(curve_b, step)))
    if (step := step_past_end(curve_b, curve_a, bool(b.cut_short))) is not None:
        return replace(difference, verdict="different", parts_at=step, values=(_value_at(curve_a, step), None))
    return difference


def _value_at(curve: Curve, step: int) -> float:
    return float(curve.values[curve.steps == step][-1])


def _earliest_first(difference: CurveDifference) -> tuple[float, float]:
    """Of two that part at one step, the one that leaps further is likelier to be nearer to the cause."""
    if difference.parts_at is None:
        return math.inf, 0.0
    a, b = difference.values
    if a is None or b is None:
        return difference.parts_at, 0.0
    if not math.isfinite(a - b):
        return difference.parts_at, -math.inf
    return difference.parts_at, -abs(a - b) / max(abs(a), abs(b))


def _require_evidence(partings: dict[Tags, Parting], disjoint: list[str]) -> None:
    """No difference was found. That is an all-clear only if there was something to find one in."""
    if disjoint:
        raise TwinrunError(
            f"The logs have no step in common for {listing(disjoint, 5)}, and no other curve parts. "
            "Log both runs at the same interval, or diff their scripts."
        )
    if not any(_is_result(tags[0]) for tags in partings):
        raise TwinrunError("The logs have no curve of results in common. Check that both runs have logged one.")


def _summary(differences: list[CurveDifference], partings: dict[Tags, Parting]) -> list[str]:
    parted = [own for own in differences if own.parts_at is not None]
    scope = f"{counted(len(partings), 'curve')} that both log"
    if not partings:
        return ["The logs have no curve in common."]
    if not parted:
        points = counted(sum(parting.points for parting in partings.values()), "point")
        if any(own.verdict == "rounding" for own in differences):
            return [f"The values agree but for rounding in the {scope}, over {points}."]
        return [f"Every value is equal in the {scope}, over {points}."]
    first, *rest = parted[:_MOST_NAMED]
    if all(None in own.values for own in parted):
        longer = "B" if first.values[0] is None else "A"
        return [f"The values agree in the {scope}, but {longer} logs {first.tag} on past step {first.agrees_until:,}."]
    clauses = [f"{first.tag} parts at step {first.parts_at:,}", *(f"{own.tag} at {own.parts_at:,}" for own in rest)]
    if rest:
        clauses[-1] = f"and {clauses[-1]}"
    return [f"{', '.join(clauses)}.", f"The runs part in {len(parted):,} of the {scope}."]


def _notes_on_pairs(
    partings: dict[Tags, Parting], differences: list[CurveDifference], disjoint: list[str], a: Log, b: Log
) -> list[str]:
    notes = []
    earliest = next((own.tags for own in differences if own.parts_at is not None), None)
    if any(parting.drifts and parting.step is not None for tags, parting in partings.items() if tags == earliest):
        notes.append(
            "The first curve to part differs by rounding before that. Training magnifies rounding errors, "
            "so the runs may yet do the same mathematics."
        )
    if disjoint:
        notes.append(f"Not compared, for lack of a common step: {listing(disjoint, 5)}.")
    if renamed := [f"{own} with {other}" for own, other in partings if own != other]:
        notes.append(f"Paired under other tags: {listing(renamed, 3)}.")
    if averaged := [tags[0] for tags, parting in partings.items() if parting.by_means]:
        notes.append(f"Logged at other intervals, and compared by their means over each: {listing(averaged, 5)}.")
    for index, (side, log) in enumerate((("A", a), ("B", b))):
        alone = sum(len(log.curves[tags[index]].steps) - parting.points for tags, parting in partings.items())
        if alone:
            notes.append(f"The other side has no counterpart for {counted(alone, 'point')} of {side}'s curves.")
    return notes


def _notes_on_logs(a: Log, b: Log) -> list[str]:
    notes = []
    for side, log in (("A", a), ("B", b)):
        results = {tag: curve for tag, curve in log.curves.items() if _is_result(tag)}
        for tag, curve in results.items():
            repeated = curve.steps[1:][np.diff(curve.steps) == 0]
            if len(repeated):
                notes.append(
                    f"{side} logs {tag} more than once at steps from {repeated[0]:,} to {repeated[-1]:,}, as after "
                    "a restart. A step's values are paired from the last back."
                )
                break
        notes += [f"The last record of {path} is cut short. What is incomplete was left out." for path in log.cut_short]
        if onsets := _non_finite_onsets(log):
            step, tag = min(onsets)
            notes.append(f"{side} first logs NaN or infinity at step {step:,}, in {tag}.")
    if times := sorted(tag for tag in {*a.curves, *b.curves} if is_time(tag)):
        notes.append(f"Times do not count: {listing(times, 5)}.")
    if others := sorted(a.other_tags | b.other_tags):
        notes.append(f"Not compared, as they are no curves of numbers: {listing(others, 5)}.")
    return notes


def _non_finite_onsets(log: Log) -> list[tuple[int, str]]:
    steps = {tag: curve.steps[~np.isfinite(curve.values)] for tag, curve in log.curves.items()}
    return [(int(own[0]), tag) for tag, own in steps.items() if len(own)]
