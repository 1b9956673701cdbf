"""Where a NaN or an infinity began."""

import math

from twinrun.diagnosis.findings import NonFinite
from twinrun.diagnosis.operations import operands_of
from twinrun.recording.records import Step, own_line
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


def origin(trace: Trace) -> NonFinite | None:
    if (step := first_step(trace)) is None:
        return None
    record, program = trace.steps[step - 1], trace.program(step)
    snapshot, arrays = trace.snapshot(step) or (None, {})
    if record.loss is not None and not math.isfinite(record.loss):
        # Go back from the loss. An attention mask is infinite too, but what follows it is not.
        values, stack, chain = snapshot.values if snapshot else [], list(snapshot.losses) if snapshot else [], set()
        while stack:
            if (index := stack.pop()) not in chain and not values[index].finite:
                chain.add(index)
                stack += operands_of(values[index])
        if chain:
            return NonFinite(step, own_line(values[min(chain)].location), values[min(chain)].module)
        return NonFinite(step, own_line(program.loss_location) if program else "", "")
    in_gradient = program and record.moments and not math.isfinite(record.moments.gradient)
    part, location = (
        ("gradient", program.backward_location) if program and in_gradient else ("after", trace.config(step).location)
    )
    # The backward pass meets the last weights first.
    spoilt = [
        w.name
        for n, w in enumerate(trace.weights)
        if f"{part}{n}" in arrays and not math.isfinite(abs(arrays[f"{part}{n}"].sum()))
    ]
    return NonFinite(step, own_line(location), spoilt[-1] if spoilt else "")


def _is_finite(step: Step) -> bool:
    return all(map(math.isfinite, (step.loss or 0.0, *(step.moments or ()))))
