"""Runs that gather their own data, as in reinforcement learning. They have no dataset to split or to pass over."""

import math

import numpy as np

from twinrun.diagnosis.facts import Fact, OtherExperience, ReusedRows
from twinrun.diagnosis.pair import Pair
from twinrun.recording.trace import Trace


def gathers_its_own_data(pair: Pair) -> bool:
    """Whether both runs keep taking choices or predictions from their model, and what they meet keeps changing."""
    for trace, stream in zip((pair.a, pair.b), pair.streams, strict=True):
        if trace.loader(1) or len(_acts_after(trace)) < 2:
            return False
        first_visits = np.unique(stream.inputs, return_index=True)[1]
        new_rows = first_visits.max(initial=0) >= len(stream) / 2
        other_lengths = len({program.structure for program in trace.programs}) > 2
        if not (new_rows or other_lengths):
            return False
    return True


def other_rows(pair: Pair, position: int) -> Fact | None:
    """Explain the first row that differs by when the runs gather. Return None if they do so alike up to it."""
    a, b = pair.streams
    count = min(len(a), len(b))
    position += int(np.argmax(a.inputs[position:count] != b.inputs[position:count]))  # within its batch
    step, later = sorted((a.step_at(position), b.step_at(position)))
    if later > max(pair.divergence_step or 0, 1):
        return OtherExperience(step=later, places=pair.data_places(step))
    acted = [step - 1 in _acts_after(trace) for trace in (pair.a, pair.b)]
    if acted[0] == acted[1] or step == 1:
        return None
    name, trace = pair.sides[acted[0]]
    program, counts = trace.program(step), (len(pair.a.steps), len(pair.b.steps))
    places = [(name, loop) for loop in (program.loops[:2] if program else ())] + pair.data_places(step)
    return ReusedRows(step=step, places=places, values=counts, side=name)


def _acts_after(trace: Trace) -> set[int]:
    """The numbers of updates after which a run samples, or takes its model's output for one row, or else for many."""
    sampling = {k for k, step in enumerate(trace.steps) for how, _ in step.draws if how in ("multinomial", "normal")}
    single = {1, *(math.prod(program.input_shape) for program in trace.programs)}  # a bare vector counts as its length
    acts = sampling | {read.step for read in trace.reads if read.rows in single and not read.loss}
    return acts if len(acts) > 1 else acts | {read.step for read in trace.reads if read.count}
