"""What `twinrun diff` says."""

from twinrun.common.text import columns, paragraph, printable, shortened
from twinrun.diagnosis.findings import Diagnosis
from twinrun.settings import spell


def finding(diagnosis: Diagnosis) -> str:
    """The sentence that goes with the verdict."""
    step, compared = diagnosis.first_divergent_step, diagnosis.steps_compared
    scope = (
        f"all {compared:,} updates" if diagnosis.complete else f"the first {compared:,} updates, as far as it looked"
    )
    if diagnosis.verdict == "identical":
        return f"The runs agree bit for bit over {scope}."
    if diagnosis.verdict == "rounding":
        where = "the scores or the copies" if step is None else f"the weights, from update {max(step, 1):,}"
        return f"The runs do the same mathematics in another order over {scope}. Rounding alone parts {where}."
    if step is None:
        return f"Yet the weights agree over {scope}."
    if step > compared + diagnosis.offset:
        return f"The weights agree for {compared:,} updates, and then one run goes on."
    return "The weights start apart." if step == 0 else f"The weights part at update {step:,}."


def time_sentence(diagnosis: Diagnosis) -> str:
    seconds = [timing.seconds for timing in diagnosis.timing]
    slow = int(seconds[1] >= seconds[0])
    ratio = seconds[slow] / max(seconds[1 - slow], 1e-9)
    if not diagnosis.complete:
        return "Time until the runs were stopped:"
    if ratio < 1.1 or max(seconds) < 0.05:
        return "Both take about as long:"
    each = [t.data + t.compute + t.rest for t in diagnosis.timing]
    updates, cost = diagnosis.steps[slow] / diagnosis.steps[1 - slow], each[slow] / max(each[1 - slow], 1e-9)
    counted = "the same number of updates" if updates == 1 else f"{updates:.3g} times the updates"
    return f"{'AB'[slow]} takes {ratio:.3g} times as long: {counted}, at {cost:.2f} times the cost of each."


def time_table(diagnosis: Diagnosis) -> list[list[str]]:
    rows = [["", "updates", "ms each", "= data", "+ compute", "+ rest", "seconds"]]
    for name, steps, t in zip("AB", diagnosis.steps, diagnosis.timing, strict=True):
        parts = (t.data + t.compute + t.rest, t.data, t.compute, t.rest)
        rows.append([name, f"{steps:,}", *(f"{micros / 1000:.2f}" for micros in parts), f"{t.seconds:.2f}"])
    return rows


def slow_lines(diagnosis: Diagnosis) -> list[list[str]]:
    timings = zip("AB", diagnosis.timing, strict=True)
    return [
        [name, f"{t.seconds:.2f} s", t.where, shortened(t.what, 110)]
        for name, timing in timings
        for t in timing.lines[:4]
    ]


def non_finite_sentences(diagnosis: Diagnosis) -> list[str]:
    return [
        f"{name} turns to NaN or infinity at update {found.step:,}"
        f"{f', in {found.module}' * bool(found.module)}{f', at {found.where}' * bool(found.where)}."
        for name, found in zip("AB", diagnosis.non_finite, strict=True)
        if found
    ]


def differences(diagnosis: Diagnosis) -> list[list[str]]:
    return [[key, spell(a), spell(b)] for key, (a, b) in (diagnosis.settings | diagnosis.versions).items()]


def describe_diff(diagnosis: Diagnosis) -> str:
    blocks = [
        columns(list(zip("AB", diagnosis.sides, strict=True))),
        paragraph(f"{diagnosis.verdict}: {finding(diagnosis)}"),
    ]
    for number, cause in enumerate(diagnosis.causes, start=1):
        lines = columns([(line.side, line.where, shortened(line.text, 120)) for line in cause.lines[:4]], "     ")
        blocks.append(f"{paragraph(f'{cause.message} [{cause.kind}]', f'{number}. ')}\n{lines}".rstrip())
    blocks += map(paragraph, non_finite_sentences(diagnosis))
    if diagnosis.same and diagnosis.verdict == "different":
        blocks.append(f"The same in both: {', '.join(diagnosis.same)}.")
    if rows := [[hunk.where, {True: "ran", False: "never ran", None: ""}[hunk.ran]] for hunk in diagnosis.changes]:
        more = [[f"and {len(rows) - 20:,} more, in diff.json", ""]] if len(rows) > 20 else []
        blocks.append("Changed hunks:\n" + columns(rows[:20] + more, "  "))
    if rows := differences(diagnosis):
        blocks.append("Settings, versions and variables that differ:\n" + columns([["", "A", "B"], *rows], "  "))
    blocks.append(f"{time_sentence(diagnosis)}\n{columns(time_table(diagnosis), '  ')}")
    if rows := slow_lines(diagnosis):
        blocks.append("Where the time goes:\n" + columns(rows, "  "))
    blocks += [paragraph(note, "note: ") for note in diagnosis.notes]
    ending = [f"Does it matter?  {printable(diagnosis.next_step)}"] if diagnosis.next_step else []
    return "\n\n".join([*blocks, "\n".join([*ending, f"Report and logs: {diagnosis.folder}"])])
