"""How long the runs train."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from twinrun.diagnosis.checks import loaders
from twinrun.diagnosis.facts import PASS_LENGTH, Fact, both
from twinrun.diagnosis.findings import Kind
from twinrun.diagnosis.pair import Pair
from twinrun.diagnosis.rows import Stream
from twinrun.recording.trace import Trace


def step_count(pair: Pair) -> Iterator[Fact]:
    if not pair.lengths_differ:
        return
    (_, short, short_rows), (name, long, long_rows) = sorted(
        zip("AB", (pair.a, pair.b), pair.streams, strict=True), key=lambda side: len(side[1].steps)
    )
    loops = next((program.loops for program in long.programs), [])
    passes, usual = _passes_between_evaluations(long, long_rows), _passes_between_evaluations(short, short_rows)
    detail, has_longer_epochs = "", passes >= 2 and passes >= 1.5 * usual > 0
    if has_longer_epochs:
        detail = f": between evaluations it passes over the same {long_rows.rows_per_pass:,} rows {passes:.0f} times"
        loops = loops[1:2] or loops  # the loop around the one over batches
    else:
        if len(long_rows) and len(short_rows) and long_rows.repeats:
            more, fewer = (f"{rows.total / rows.rows_per_pass:.3g}" for rows in (long_rows, short_rows))
            detail = f": {more} passes over its rows against {fewer}" * (more != fewer)
        extra = len(loops) - len(next((program.loops for program in short.programs), []))
        loops = loops[1 : 1 + extra] if extra > 0 and len(loops) > 2 else loops[-1:]

    same_passes = len(short_rows) and len(long_rows) and _same_passes(pair)
    follows: frozenset[Kind] = PASS_LENGTH | {"stale_gradients"} if same_passes else frozenset()
    few, many = len(short.steps), len(long.steps)
    amount = f"{many / few:.3g} times as many" if many >= 1.5 * few else f"{many - few:,} more"
    message = f"{name} makes {'at least ' * (not long.complete)}{amount} updates ({many:,} against {few:,}){detail}."
    if may_follow := pair.divergence_step is not None and bool(short.reads) and not has_longer_epochs:
        message += " The weights had parted by then, so a stop that depends on the score would do that too."
    places = [(name, location) for location in loops or [long.config(many).location]]
    fact = Fact("step_count", few + 1, message, places, pair.counts, moves_weights=False)
    yield replace(fact, follows=follows, may_follow=may_follow)


def other_schedule_of_updates(pair: Pair) -> Iterator[Fact]:
    """The runs make other numbers of updates, and at some step one updates where the other does something else."""
    counts = f"B makes {pair.counts[1]:,} updates, and A {pair.counts[0]:,}."
    for step, a, b in pair.steps() if pair.checks_gradients else ():
        if (a.repeat is None) != (b.repeat is None):
            side, location = ("B", b.repeat) if a.repeat is None else ("A", a.repeat)
            message = f"{side} steps again on the same gradients, from update {step:,}. {counts}"
            yield Fact("step_count", step, message, [(side, location or "")], pair.counts, shifts_steps=True)
            return
    if not (step := pair.divergence_step or 0) or not pair.lengths_differ:
        return
    if not pair.share_weights(step) and pair.a.updated(step) and pair.b.updated(step):
        places = both(*(p.backward_location if (p := trace.program(step)) else "" for trace in (pair.a, pair.b)))
        message = f"At update {step:,} the runs step different optimizers. {counts}"
        yield Fact("step_count", step, message, places, pair.counts, shifts_steps=True)


def _same_passes(pair: Pair) -> bool:
    """If both make the same number of passes, the count follows from how a pass is cut."""
    if loaders.hide_their_rows(pair):
        return loaders.same_passes(pair)
    a, b = pair.streams
    for of_a, of_b in ((a.total, b.total), (a.total / len(a.distinct), b.total / len(b.distinct))):
        # A run without short batches may have dropped up to a batch of each pass.
        slack = max(
            (s.batch_size / len(s.distinct) for s in (a, b) if not s.has_short_batches and np.ptp(s.visits)), default=0
        )
        if abs(of_a - of_b) <= max(0.03, min(slack, 0.3)) * max(of_a, of_b):
            return True
    return False


def _passes_between_evaluations(trace: Trace, rows: Stream) -> float:
    steps = sorted({0} | {reading.step for reading in trace.reads})
    if len(steps) < 2 or not len(rows) or not rows.repeats:
        return 0
    return float(np.median(np.diff(steps))) * rows.total / len(trace.steps) / rows.rows_per_pass * (len(steps) > 2)
