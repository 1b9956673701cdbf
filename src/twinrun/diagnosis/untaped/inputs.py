"""Inputs and targets with other values."""

from collections.abc import Iterator

import numpy as np

from twinrun.diagnosis.checks import data
from twinrun.diagnosis.facts import Fact, both
from twinrun.diagnosis.pair import Pair, summary


def other_inputs(pair: Pair) -> Iterator[Fact]:
    if (step := data.first_step_with_altered_rows(pair)) is None:
        return
    start = int(np.searchsorted(pair.streams[0].steps, step))
    a, b = (stream.sample["x"][start:] for stream in pair.streams)
    count = min(len(a), len(b))
    values = (summary(a[:count]), summary(b[:count])) if count else (None, None)
    if a.shape[1] != b.shape[1]:
        values = f"{a.shape[1]:,} numbers per row", f"{b.shape[1]:,}"
    detail = f": {values[0]} in A, and {values[1]} in B" if values[0] != values[1] else ""
    models = [program.input_location if (program := trace.program(step)) else "" for trace in (pair.a, pair.b)]
    message = f"The inputs have other values, from update {step:,}{detail}."
    yield pair.unless_from_weights(Fact("input_values", step, message, pair.datasets(step) + both(*models), values))


def other_targets(pair: Pair) -> Iterator[Fact]:
    step = data.first_step_with_other_labels(pair)
    if step is None or data.have_same_labels(pair):
        return
    a, b = (summary(stream.sample.get("y", np.zeros(1))) for stream in pair.streams)
    message = f"The same rows have other target values: {b} in B, {a} in A."
    yield pair.unless_from_weights(Fact("input_values", step, message, pair.data_places(step), (a, b)))
