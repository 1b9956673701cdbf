"""What the answer says of rounding: how large the gap is, whether that is normal, and what could hide in it."""

import math

from twinrun.common.text import columns, paragraph
from twinrun.diagnosis import tolerances
from twinrun.diagnosis.findings import Diagnosis, ErrorSource
from twinrun.diagnosis.shares import share

_MOST_SOURCES = 5


def describe_precision(diagnosis: Diagnosis) -> list[str]:
    blocks = [paragraph(sentence) for sentence in (*gap_sentences(diagnosis), *variation_sentences(diagnosis))]
    if rows := error_table(diagnosis, _MOST_SOURCES):
        blocks.append("Where the error is added:\n" + columns(rows, "  "))
    return blocks


def precision_sentences(diagnosis: Diagnosis) -> list[str]:
    """The same for the report, where the ranking is a sentence too."""
    sentences = [*gap_sentences(diagnosis), *variation_sentences(diagnosis)]
    if rows := error_table(diagnosis):
        ranking = "; ".join(f"{module or where} ({name}), {error}" for _, error, module, name, where in rows)
        sentences.append(f"Where {rows[0][0]}'s error is added, largest first: {ranking}.")
    return sentences


def gap_sentences(diagnosis: Diagnosis) -> list[str]:
    """The gap first, and then whether it is normal."""
    found = diagnosis.precision
    if found is None or not (found.gap or found.exact_gap) or math.isinf(found.gap):  # as for other shapes
        return []
    subject = f"At update {found.step:,}, the gradients of A and B" if found.step else "A and B"
    apart = f"{subject} are {share(found.gap)} apart."
    of_a, of_b = map(share, found.errors)
    errors = f"A is {of_a} from the exact result, and B {of_b}"
    if of_a == of_b:
        errors = f"Each is {of_a} from the exact result"

    is_unmeasured = found.exact_gap > max(tolerances.EXACT, sum(found.errors))
    if found.same_mathematics and is_unmeasured:
        return [f"{apart} Their shadows are not exact there, and rounding may go as far as that."]
    if found.same_mathematics and diagnosis.verdict != "different":
        return [f"{apart} {errors}, so that is rounding."]
    if found.same_mathematics:
        return [f"{apart} {errors}. In float64 they agree there."]
    if found.exact_gap <= tolerances.EXACT:  # they part in the update
        return [f"{apart} {errors}. In float64 those agree."]
    sentence = f"{apart} In float64 they are {share(found.exact_gap)} apart, so that is not rounding alone."
    if found.exact_gap < max(found.errors):
        sentence += f" But the effect is smaller than the rounding error. {errors}."
    return [sentence]


def blind_spot_sentence(diagnosis: Diagnosis) -> str:
    """It follows the verdict `rounding`."""
    if not diagnosis.blind_spot:
        return ""
    change = f"a change of under {share(diagnosis.blind_spot)} could hide"
    if diagnosis.precision is None:
        return f" No float64 shadows could be had, so {change}."
    if 0 < diagnosis.steps_shadowed < diagnosis.steps_compared:
        return f" Float64 shadows show that for {diagnosis.steps_shadowed:,} of the updates. In the others, {change}."
    return f" Some values have no exact float64 shadow, so {change}."


def variation_sentences(diagnosis: Diagnosis) -> list[str]:
    sentences = []
    for found in diagnosis.variations:
        within = f" (in {found.module})" if found.module else ""
        sentences.append(
            f"{found.side} differs from its own rerun: {found.operation} at {found.where}{within} gives other last "
            f"bits each time. To make it repeat, set {found.setting}."
        )
    return sentences


def error_table(diagnosis: Diagnosis, most: int | None = None) -> list[list[str]]:
    """Rank the modules of the less precise side, where precision is what sets the sides apart."""
    found = diagnosis.precision
    if found is None or not (found.is_copy or any(cause.kind == "dtype" for cause in diagnosis.causes)):
        return []
    totals = [sum(source.error for source in sources) for sources in found.losses]
    side = 1 if found.is_copy or totals[1] >= totals[0] else 0
    return [_row("AB"[side], source) for source in found.losses[side][:most]]


def _row(side: str, source: ErrorSource) -> list[str]:
    return [side, share(source.error), source.module, source.operation, source.where]
