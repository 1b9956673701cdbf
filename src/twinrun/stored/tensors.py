"""Compare two checkpoints, and put what was found into words."""

import math
from dataclasses import dataclass

from torch import Tensor

from twinrun.errors import listing
from twinrun.stored.checkpoint import Checkpoint
from twinrun.stored.findings import TensorDifference, Verdict, worst
from twinrun.stored.gaps import is_finite
from twinrun.stored.pairing import Match, Pairing
from twinrun.stored.wording import counted


@dataclass(frozen=True, kw_only=True)
class TensorComparison:
    verdict: Verdict
    differences: list[TensorDifference]
    summary: list[str]
    notes: list[str]


def compare_tensors(a: Checkpoint, b: Checkpoint, rounding: float = 0.0) -> TensorComparison:
    pairing = Pairing(a, b, rounding)
    misplaced = _misplaced_transposes(pairing)
    matches = [match for match in pairing.matches if match not in misplaced]
    matches += [pairing.as_stored(match) for match in misplaced]
    paired = [_difference(match, a, b) for match in matches]
    unequal = sorted((own for own in paired if own.verdict != "identical"), key=_gravity, reverse=True)
    differences = [*unequal, *_unpaired(pairing)]

    summary = [_finding(unequal, len(matches)), *_cast_sentence(matches)]
    if misplaced:
        names = listing((match.a for match in misplaced), 3)
        summary.append(f"B holds the transpose of A's {names}, under the same name and in the same shape.")
    for side, left in (("A", pairing.only_a), ("B", pairing.only_b)):
        if left:
            summary.append(f"Only {side} has {counted(len(left), 'tensor')}: {listing(left, 3)}.")
    return TensorComparison(
        verdict=worst(own.verdict for own in differences),
        differences=differences,
        summary=summary,
        notes=_notes(matches, pairing),
    )


def non_finite(checkpoint: Checkpoint) -> list[str]:
    return [name for name in checkpoint.entries if _holds_non_finite(checkpoint.read(name))]


def _holds_non_finite(tensor: Tensor) -> bool:
    """A lone infinity is no fault: it is the best score before there is one."""
    if tensor.ndim == 0:
        return math.isnan(tensor.item())
    return not is_finite(tensor)


def _misplaced_transposes(pairing: Pairing) -> list[Match]:
    """A square matrix that alone is transposed loads into the same model, and makes it compute something else.

    It is harmless only if something shows that the model has another layout: a shape, or the layer's name.
    """
    transposed = [match for match in pairing.matches if match.is_transposed]
    if any(pairing.a.entries[match.a].shape != pairing.b.entries[match.b].shape for match in transposed):
        return []
    return [match for match in transposed if match.a.split(".")[-2:] == match.b.split(".")[-2:]]


def _difference(match: Match, a: Checkpoint, b: Checkpoint) -> TensorDifference:
    entry_a = a.entries[match.a]
    entry_b = b.entries[match.b]
    gap = match.gap
    has_size = gap is not None and "text" not in (entry_a.dtype, entry_b.dtype)
    return TensorDifference(
        names=(match.a, match.b),
        shapes=(list(entry_a.shape), list(entry_b.shape)),
        dtypes=(entry_a.dtype, entry_b.dtype),
        verdict=gap.verdict if gap else "different",
        max_abs=gap.max_abs if gap and has_size else None,
        max_rel=gap.max_rel if gap and has_size else None,
        unequal=gap.unequal if gap else None,
    )


def _unpaired(pairing: Pairing) -> list[TensorDifference]:
    found = []
    for name in pairing.only_a:
        entry = pairing.a.entries[name]
        shape = list(entry.shape)
        found.append(
            TensorDifference(names=(name, None), shapes=(shape, None), dtypes=(entry.dtype, None), verdict="different")
        )
    for name in pairing.only_b:
        entry = pairing.b.entries[name]
        shape = list(entry.shape)
        found.append(
            TensorDifference(names=(None, name), shapes=(None, shape), dtypes=(None, entry.dtype), verdict="different")
        )
    return found


def _gravity(difference: TensorDifference) -> tuple[bool, float]:
    """A difference that has no size, as of another shape or of a NaN alone, counts as the largest."""
    return difference.verdict == "different", difference.max_rel or math.inf


def _finding(unequal: list[TensorDifference], pairs: int) -> str:
    if not pairs:
        return "No tensor has a counterpart, by name or by value."
    scope = f"{counted(pairs, 'tensor')} that both have"
    if not unequal:
        return f"Every value is equal in the {scope}."
    first = unequal[0]
    if pairs == 1:
        return _describe(first)
    beyond = sum(own.verdict == "different" for own in unequal)
    if not beyond:
        return f"Rounding alone parts {len(unequal):,} of the {scope}. Most of all, {_describe(first)}"
    return f"The values differ in {beyond:,} of the {scope}. Most of all, {_describe(first)}"


def _describe(difference: TensorDifference) -> str:
    name = difference.name
    if difference.unequal is None:
        return f"{name} has the shape {difference.shapes[0]} in A, and {difference.shapes[1]} in B."
    places = counted(difference.unequal, "place")
    if not difference.max_abs:
        return f"{name} differs in {places}."
    return (
        f"{name} differs in {places}, by up to {difference.max_abs:.2g}, "
        f"or {difference.max_rel:.2g} of its largest value."
    )


def _cast_sentence(matches: list[Match]) -> list[str]:
    """Say so if one cast accounts for every unequal value."""
    gaps = [match.gap for match in matches if match.gap is None or match.gap.unequal]
    if not gaps or None in gaps:
        return []
    shared = frozenset.intersection(*(gap.casts for gap in gaps if gap))
    if not shared:
        return []
    side, dtype = min(shared, key=lambda cast: (cast[1].itemsize, str(cast)))
    other = "A" if side == "B" else "B"
    return [f"Where they differ, {side} is exactly {other} cast to {str(dtype).removeprefix('torch.')}."]


def _notes(matches: list[Match], pairing: Pairing) -> list[str]:
    notes = []
    if renamed := [f"{match.a} with {match.b}" for match in matches if match.a != match.b]:
        notes.append(f"Paired under other names: {listing(renamed, 2)}.")
    if transposed := [match.a for match in matches if match.is_transposed]:
        notes.append(f"Compared with B's transpose: {listing(transposed, 3)}.")
    if pairing.tied:
        notes.append(f"Stored by one side only, but tied there to a tensor that both have: {listing(pairing.tied, 3)}.")
    types = {(pairing.a.entries[match.a].dtype, pairing.b.entries[match.b].dtype) for match in matches}
    if other_types := sorted(f"{own} in A and {other} in B" for own, other in types if own != other):
        notes.append(f"Some types differ: {listing(other_types, 3)}.")
    return notes
