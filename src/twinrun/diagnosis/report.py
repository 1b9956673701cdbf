"""What `twinrun diff` says."""

from collections.abc import Sequence

from twinrun.common.text import columns, paragraph, printable, shortened
from twinrun.diagnosis.findings import Cause, Diagnosis
from twinrun.diagnosis.precision_report import blind_spot_sentence, describe_precision

_MOST_LINES = 3  # of each side, below a cause
_NOTICEABLE = 1.1  # times as long


def finding(diagnosis: Diagnosis) -> str:
    """The sentence that goes with the verdict."""
    return _outcome(diagnosis) + blind_spot_sentence(diagnosis)


def _outcome(diagnosis: Diagnosis) -> str:
    step, compared = diagnosis.first_divergent_step, diagnosis.steps_compared
    scope = (
        f"all {compared:,} updates" if diagnosis.complete else f"the first {compared:,} updates, as far as it looked"
    )
    if not any(diagnosis.steps):
        how = {"identical": "agree bit for bit", "rounding": "agree but for rounding", "different": "differ"}
        return f"Neither side trains. The results that they give out {how[diagnosis.verdict]}."
    if not all(diagnosis.steps):
        return "Only one side trains."
    if diagnosis.verdict == "identical":
        return f"The runs agree bit for bit over {scope}."
    if diagnosis.verdict == "rounding":
        where = "the scores or the copies" if step is None else f"the weights, from update {max(step, 1):,}"
        return f"The runs do the same mathematics in another order over {scope}. Rounding alone parts {where}."
    if step is None:
        return f"Yet the weights agree over {scope}."
    if step > compared + diagnosis.offset:
        return f"The weights agree for {compared:,} updates, and then one run goes on."
    return "The weights in use differ from the start." if step == 0 else f"The weights part at update {step:,}."


def time_sentence(diagnosis: Diagnosis) -> str:
    a, b = diagnosis.timing
    if not all(diagnosis.steps):
        return f"A takes {a.seconds:.1f} s, and B {b.seconds:.1f} s."
    if not diagnosis.complete:
        return "Time until the runs were stopped:"
    name, slow, fast = ("B", b, a) if b.seconds >= a.seconds else ("A", a, b)
    ratio = slow.seconds / max(fast.seconds, 1e-9)
    if ratio < _NOTICEABLE or slow.seconds < 0.05:
        return "Both take about as long:"
    updates = diagnosis.steps[1] / diagnosis.steps[0] if name == "B" else diagnosis.steps[0] / diagnosis.steps[1]
    longer = f"{name} takes {ratio:.3g} times as long"
    if a.costs_more or b.costs_more:
        counted = "the same number of updates" if updates == 1 else f"{updates:.3g} times the updates"
        return f"{longer}: {counted}, at {slow.each / max(fast.each, 1e-9):.2f} times the cost of each."
    if updates >= _NOTICEABLE:
        return f"{longer}: {updates:.3g} times the updates. Neither's update is shown to cost more."
    return "The times vary too much to say which is slower:"


def time_table(diagnosis: Diagnosis) -> list[list[str]]:
    rows = [["", "updates", "ms each", "= data", "+ compute", "+ rest", "seconds"]]
    for name, steps, t in zip("AB", diagnosis.steps, diagnosis.timing, strict=True):
        parts = (t.each, t.data, t.compute, t.rest)
        rows.append([name, f"{steps:,}", *(f"{micros / 1000:.2f}" for micros in parts), f"{t.seconds:.2f}"])
    return rows if all(diagnosis.steps) else []


def slow_lines(diagnosis: Diagnosis) -> list[list[str]]:
    timings = zip("AB", diagnosis.timing, strict=True)
    return [
        [name, f"{t.seconds:.2f} s", t.where, shortened(t.what, 110)]
        for name, timing in timings
        for t in timing.lines[:4]
    ]


def non_finite_sentences(diagnosis: Diagnosis) -> list[str]:
    sentences = []
    for name, found in zip("AB", diagnosis.non_finite, strict=True):
        if found:
            when = f" at update {found.step:,}" if found.step else ""
            details = {"by": found.operation, "in": found.module, "at": found.where}
            origin = "".join(f", {word} {detail}" for word, detail in details.items() if detail)
            sentences.append(f"{name} turns to NaN or infinity{when}{origin}.")
    return sentences


def differences(diagnosis: Diagnosis) -> list[list[str]]:
    from twinrun.settings import spell  # here, so that assert_same need not import the settings' libraries

    return [[key, spell(a), spell(b)] for key, (a, b) in (diagnosis.settings | diagnosis.versions).items()]


def describe_causes(causes: Sequence[Cause]) -> list[str]:
    blocks = []
    for number, cause in enumerate(causes, start=1):
        sides = dict.fromkeys(line.side for line in cause.lines)
        shown = [line for side in sides for line in [own for own in cause.lines if own.side == side][:_MOST_LINES]]
        lines = columns([(line.side, line.where, shortened(line.text, 120)) for line in shown], "     ")
        blocks.append(f"{paragraph(f'{cause.message} [{cause.kind}]', f'{number}. ')}\n{lines}".rstrip())
    return blocks


def describe_diff(diagnosis: Diagnosis) -> str:
    blocks = [
        columns(list(zip("AB", diagnosis.sides, strict=True))),
        paragraph(f"{diagnosis.verdict}: {finding(diagnosis)}"),
    ]
    if not all(diagnosis.steps):  # so that a training script that no longer trains cannot pass unnoticed
        blocks.reverse()
    blocks += describe_precision(diagnosis)
    blocks += describe_causes(diagnosis.causes)
    blocks += map(paragraph, non_finite_sentences(diagnosis))
    if diagnosis.same and diagnosis.verdict == "different":
        blocks.append(f"The same in both: {', '.join(diagnosis.same)}.")
    if rows := [[hunk.where, {True: "ran", False: "never ran", None: ""}[hunk.ran]] for hunk in diagnosis.changes]:
        more = [[f"and {len(rows) - 20:,} more, in diff.json", ""]] if len(rows) > 20 else []
        blocks.append("Changed hunks:\n" + columns(rows[:20] + more, "  "))
    if rows := differences(diagnosis):
        blocks.append("Settings, versions and variables that differ:\n" + columns([["", "A", "B"], *rows], "  "))
    blocks.append(f"{time_sentence(diagnosis)}\n{columns(time_table(diagnosis), '  ')}".rstrip())
    if rows := slow_lines(diagnosis):
        blocks.append("Where the time goes:\n" + columns(rows, "  "))
    blocks += [paragraph(note, "note: ") for note in diagnosis.notes]
    ending = [f"Does it matter?  {printable(diagnosis.next_step)}"] if diagnosis.next_step else []
    return "\n\n".join([*blocks, "\n".join([*ending, f"Report and logs: {diagnosis.folder}"])])
