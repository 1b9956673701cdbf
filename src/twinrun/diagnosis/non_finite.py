"""Where a NaN or an infinity began."""

import math

from twinrun.diagnosis.by_value.walk import first_non_finite
from twinrun.diagnosis.findings import NonFinite
from twinrun.recording.records import Step, own_line
from twinrun.recording.tape import Role, Tape
from twinrun.recording.trace import Trace


def first_step(trace: Trace) -> int | None:
    """Return the step from which every step has one. What a GradScaler skips does not stay."""
    first = None
    for number, step in reversed(list(enumerate(trace.steps, start=1))):
        if not step.skipped:
            if _is_finite(step):
                break
            first = number
    return first


def origin(tape: Tape, step: int) -> NonFinite | None:
    """Return the operation that has spoilt the first result that is not finite."""
    roles: tuple[Role, ...] = ("loss", "gradient", "updated") if step else ("result",)
    spoilt = [position for role in roles for position in tape.marked(role) if not tape[position].is_finite]
    if not spoilt:
        return None
    entry = tape[first_non_finite(tape, spoilt[0])]
    # A gradient is named after the forward operation that it belongs to.
    name = f"the gradient of {tape[entry.forward].operation}" if entry.forward >= 0 else entry.operation.strip("_")
    return NonFinite(step, own_line(entry.location), entry.module, name * (entry.phase != "python"))


def roughly(trace: Trace, step: int) -> NonFinite:
    """Without a tape, the records tell only whether it is in the loss, the gradient or the update."""
    record, program, location = trace.steps[step - 1], trace.program(step), trace.config(step).location
    if program and not math.isfinite(record.loss or 0):
        location = program.loss_location
    elif program and record.moments and not math.isfinite(record.moments.gradient):
        location = program.backward_location
    return NonFinite(step, own_line(location), "")


def _is_finite(step: Step) -> bool:
    return all(map(math.isfinite, (step.loss or 0.0, *(step.moments or ()))))
