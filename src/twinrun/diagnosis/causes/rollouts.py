"""Runs that gather their own data, as in reinforcement learning. They have no dataset to split or to pass over."""

import numpy as np

from twinrun.diagnosis.facts import Fact, ReusedRows
from twinrun.diagnosis.pair import Pair


def gathers_its_own_data(pair: Pair) -> bool:
    """Whether both runs keep taking choices or predictions from their model, and what they meet keeps changing."""
    for trace, stream in zip((pair.a, pair.b), pair.streams, strict=True):
        sampling = {
            k for k, step in enumerate(trace.steps) for how, _ in step.draws if how in ("multinomial", "normal")
        }
        acting = {read.step for read in trace.reads if read.count or (read.discrete and read.rows == 1)}
        first_visits = np.unique(stream.inputs, return_index=True)[1]
        new_rows = first_visits.max(initial=0) >= len(stream) / 2
        other_lengths = len({program.structure for program in trace.programs}) > 2
        if len(sampling | acting) < 2 or trace.loader(1) or not (new_rows or other_lengths):
            return False
    return True


def meet_other_rows(pair: Pair, step: int) -> bool:
    a, b = pair.streams
    return not np.isin(a.inputs[a.steps == step], b.distinct).all() and gathers_its_own_data(pair)


def reused(pair: Pair, step: int) -> Fact | None:
    """Does one run go over its rollout again where the other has a new one?"""
    seen = [np.isin(rows.inputs[rows.steps == step], rows.inputs[rows.steps < step]) for rows in pair.streams]
    for (name, trace), own, other in zip(pair.sides, seen, seen[::-1], strict=True):
        if own.all() and 2 * other.sum() < len(other) and pair.one_goes_on and gathers_its_own_data(pair):
            program, counts = trace.program(step), (len(pair.a.steps), len(pair.b.steps))
            places = [(name, loop) for loop in (program.loops[:-1] if program else ())] + pair.data_places(step)
            return ReusedRows(step=step, places=places, values=counts, side=name)
    return None
