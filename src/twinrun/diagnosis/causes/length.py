"""How long the runs train."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import groupby

import numpy as np

from twinrun.diagnosis.causes import loaders
from twinrun.diagnosis.facts import CutDifferently, Fact, MoreUpdates, OtherTurns, RepeatedUpdate, StoppedByScore
from twinrun.diagnosis.pair import Pair, both
from twinrun.diagnosis.rows import Stream, make_streams
from twinrun.recording.trace import Trace


def step_count(pair: Pair) -> Iterator[Fact]:
    if not pair.one_goes_on:
        return
    (_, short, short_rows), (name, long, long_rows) = sorted(
        zip("AB", (pair.a, pair.b), pair.streams, strict=True), key=lambda side: len(side[1].steps)
    )
    loops = next((program.loops for program in long.programs), [])
    passes, usual = _passes_between_evaluations(long, long_rows), _passes_between_evaluations(short, short_rows)
    nested = counts = None
    if passes >= 2 and passes >= 1.5 * usual > 0:
        nested, loops = (long_rows.rows_per_pass, passes), loops[1:2] or loops  # the loop around the one over batches
    else:
        if len(long_rows) and len(short_rows) and long_rows.repeats:
            counts = long_rows.total / long_rows.rows_per_pass, short_rows.total / short_rows.rows_per_pass
        extra = len(loops) - len(next((program.loops for program in short.programs), []))
        loops = loops[1 : 1 + extra] if extra > 0 and len(loops) > 2 else loops[-1:]

    fact = CutDifferently if len(short_rows) and len(long_rows) and _same_passes(pair) else MoreUpdates
    same_epochs = 0.67 < (passes or 1) / (usual or 1) < 1.5  # else the loops differ, wherever the runs stop
    stopped = same_epochs and (_stopped_for_lack_of_progress(short, long) or _stopped_at_one_goal(short, long))
    yield (StoppedByScore if stopped else fact)(
        step=len(short.steps) + 1,
        places=[(name, location) for location in loops or [long.config(len(long.steps)).location]],
        values=(len(pair.a.steps), len(pair.b.steps)),
        side=name,
        at_least=not long.complete,
        passes=counts,
        nested=nested,
    )


def repeated_update(pair: Pair) -> Iterator[Fact]:
    for step, a, b in pair.steps() if pair.has_moments else ():
        if (a.repeat is None) != (b.repeat is None):
            side, location = ("B", b.repeat) if a.repeat is None else ("A", a.repeat)
            counts = len(pair.a.steps), len(pair.b.steps)
            yield RepeatedUpdate(step=step, places=[(side, location or "")], values=counts, side=side)
            return


def other_turns(pair: Pair) -> Iterator[Fact]:
    """The weights part where each run steps another of its optimizers, as with more steps of a critic."""
    step = pair.divergence_step
    if not step or not pair.one_goes_on or pair.share_weights(step):
        return
    for n, m in pair.partners.items():
        a, b = (
            sum(number in trace.updated(k) for k in range(1, len(trace.steps) + 1))
            for trace, number in ((pair.a, n), (pair.b, m))
        )
        if 0 < min(a, b) < max(a, b):
            programs = pair.a.program(step), pair.b.program(step)
            places = both(*(program.backward_location if program else "" for program in programs))
            places += [("B", pair.b.weights[m].location)]
            yield OtherTurns(step=step, places=places, values=(a, b), modules=(pair.b.weights[m].name,))
            return


def _same_passes(pair: Pair) -> bool:
    """If both make the same number of passes, the count follows from how a pass is cut."""
    if loaders.are_augmented(pair):
        return loaders.same_passes(pair)
    a, b = pair.streams
    for ours, theirs in ((a.total, b.total), (a.total / len(a.distinct), b.total / len(b.distinct))):
        # A run without short batches may have dropped up to a batch of each pass.
        slack = max(
            (s.batch_size / len(s.distinct) for s in (a, b) if not s.has_short_batches and np.ptp(s.visits)), default=0
        )
        if abs(ours - theirs) <= max(0.03, min(slack, 0.3)) * max(ours, theirs):
            return True
    return False


def _passes_between_evaluations(trace: Trace, rows: Stream) -> float:
    steps = sorted({0} | {reading.step for reading in trace.reads})
    if len(steps) < 2 or not len(rows) or not rows.repeats:
        return 0
    return float(np.median(np.diff(steps))) * rows.total / len(trace.steps) / rows.rows_per_pass * (len(steps) > 2)


def _stopped_for_lack_of_progress(short: Trace, long: Trace) -> bool:
    """Early stopping: the run ended the first time its score had stalled that long, and the other never did sooner."""
    ours, theirs = np.array(_evaluations(short)), np.array(_evaluations(long))
    if not 2 < len(ours) < len(theirs):
        return False
    # A score that starts by rising and stays up is an accuracy.
    sign = -1 if np.median(theirs) > theirs[0] and theirs[1] >= theirs[0] else 1
    for margin in (0, 1e-4, 1e-3, 1e-2):
        (*before, last), (*other, others_last) = _stalls(sign * ours, margin), _stalls(sign * theirs, margin)
        if max(*before, *other, 0 if others_last == last else 1) < last < len(before):
            return True
    return False


def _stopped_at_one_goal(short: Trace, long: Trace) -> bool:
    """Both ended the first time that their score passed one round number."""
    for series in (_evaluations, _training_losses, _epoch_losses):
        for sign in (1, -1):
            ours, theirs = (sign * np.array(series(trace)) for trace in (short, long))
            if min(len(ours), len(theirs)) > 1:
                reached, missed = max(ours[-1], theirs[-1]), min(ours[:-1].min(), theirs[:-1].min())
                if reached < missed and reached <= float(f"{(reached + missed) / 2:.2g}") <= missed:
                    return True
    return False


def _evaluations(trace: Trace) -> list[float]:
    return list(scores_by_step(trace).values())


def _training_losses(trace: Trace) -> list[float]:
    return [step.loss for step in trace.steps if step.loss is not None]


def _epoch_losses(trace: Trace) -> list[float]:
    losses, rows = _training_losses(trace), make_streams(trace, trace)[0]
    passes = round(rows.total / rows.rows_per_pass) if len(rows) else 0
    return np.reshape(losses, (passes, -1)).mean(axis=1).tolist() if passes and len(losses) % passes == 0 else []


def scores_by_step(trace: Trace) -> dict[int, float]:
    """The result of each evaluation, at the line that evaluates most often: the mean of each batch's first number."""
    numbers = [reading for reading in trace.reads if reading.value is not None]
    location = max(Counter(reading.location for reading in numbers).items(), key=lambda item: item[1], default=("", 0))[
        0
    ]
    groups = groupby((reading for reading in numbers if reading.location == location), key=lambda reading: reading.step)
    return {
        step: float(np.mean(list({r.offset: r.value or 0 for r in reversed(list(group))}.values())))
        for step, group in groups
    }


def _stalls(series: Iterable[float], margin: float) -> list[int]:
    best, stalled, stalls = np.inf, 0, []
    for score in series:
        best, stalled = (score, 0) if score < best - margin else (best, stalled + 1)
        stalls.append(stalled)
    return stalls
