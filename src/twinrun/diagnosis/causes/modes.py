"""Layers that act differently in training: dropout, and batch normalisation with its running statistics."""

import math
from collections.abc import Iterator

from twinrun.diagnosis.facts import (
    EvaluatesInTrainMode,
    Fact,
    OtherDropout,
    OtherNormMomentum,
    OtherNormRows,
    OtherStatistics,
    RecomputedStatistics,
    StrayStatistics,
    TrainsInEvalMode,
)
from twinrun.diagnosis.pair import Pair, both
from twinrun.recording.records import BATCH_NORM, DROPOUT, Ending, Mode, Program, Step


def in_training(pair: Pair) -> Iterator[Fact]:
    # Of compiled code, only the submodules are known.
    programs = [(step, a, b) for step, a, b in pair.programs if (a.compiled is None) == (b.compiled is None)]
    yield from filter(None, (_compare(pair, k, layer, a, b) for k, a, b in programs for layer in (DROPOUT, BATCH_NORM)))


def normalised_rows(pair: Pair) -> Iterator[Fact]:
    programs = [program for trace in (pair.a, pair.b) if (program := trace.program(1))]
    if len(programs) == 2 and pair.a.steps[0].rows == pair.b.steps[0].rows and pair.same_shapes:
        ours, theirs = ([mode for mode in program.modes if mode.active and mode.rows] for program in programs)
        in_parts = [(trace.ranks, trace.steps[0].passes) for trace in (pair.a, pair.b)]
        if ours and theirs and ours[0].rows != theirs[0].rows and in_parts[0] != in_parts[1]:
            places, modules = both(ours[0].location, theirs[0].location), tuple(mode.module for mode in theirs)
            yield OtherNormRows(step=1, places=places, values=(ours[0].rows, theirs[0].rows), modules=modules)


def _compare(pair: Pair, step: int, layer: str, a: Program, b: Program) -> Fact | None:
    ours, theirs = ([mode for mode in program.modes if mode.layer == layer] for program in (a, b))
    rates = [[mode.rate for mode in side if mode.active] for side in (ours, theirs)]
    idle = [[mode for mode in side if not mode.active] for side in (ours, theirs)]
    if rates[0] == rates[1] or _rates_by_layer(ours) == _rates_by_layer(theirs):
        return None
    in_b = len(rates[1]) < len(rates[0])
    if len(rates[0]) != len(rates[1]) and len(idle[in_b]) > len(idle[not in_b]):
        both_slip = all(any(not m.active for p in trace.programs for m in p.modes) for trace in (pair.a, pair.b))
        if both_slip and step > 1 and pair.one_goes_on:  # the same slip, after epochs of different lengths
            return None
        side, values = ("B", ("train", "eval")) if in_b else ("A", ("eval", "train"))
        places, modules = [(side, idle[in_b][0].location)], tuple(mode.module for mode in idle[in_b])
        return TrainsInEvalMode(step=step, places=places, values=values, side=side, modules=modules, layer=layer)
    if layer == BATCH_NORM and len(rates[0]) != len(rates[1]):
        return None  # the experiment on the two functions will find that
    odd = [
        [mode for mode in own if mode.rate not in other] or own for own, other in ((ours, rates[1]), (theirs, rates[0]))
    ]
    return (OtherDropout if layer == DROPOUT else OtherNormMomentum)(
        step=step,
        places=both(*(side[0].location if side else "" for side in odd)),
        values=(_rates_by_layer(ours), _rates_by_layer(theirs)),
        modules=tuple(mode.module for mode in odd[1] or odd[0]),
    )


def _rates_by_layer(modes: list[Mode]) -> list[float]:
    """A layer counts once, however often a sequence or an episode runs it."""
    return [rate for _, _, rate in {(m.module, m.location, m.rate): None for m in modes if m.active}]


def train_mode_evaluations(pair: Pair) -> Iterator[Fact]:
    """A pass in training mode that is not trained on changes running statistics, and draws dropout masks."""
    records: list[list[Step | Ending]] = [[*trace.steps, trace.ending] for trace in (pair.a, pair.b)]
    for layer in (BATCH_NORM, DROPOUT):
        places = [
            {k: at for k, record in enumerate(side, 1) for kind, at in record.train_mode_evaluations if kind == layer}
            for side in records
        ]
        if places[0].keys() == places[1].keys() or (all(places) and pair.one_goes_on):
            continue
        step = min(places[0].keys() ^ places[1].keys())
        in_b = step in places[1]
        if step <= pair.common + pair.both_ended and _has_effect(pair, layer, step, in_b):
            side, values = ("B", ("eval", "train")) if in_b else ("A", ("train", "eval"))
            yield EvaluatesInTrainMode(
                step=min(step, pair.common),
                places=[(side, places[in_b][step])],
                values=values,
                side=side,
                layer=layer,
                after_training=step > pair.common,
            )


def _has_effect(pair: Pair, layer: str, step: int, in_b: bool) -> bool:
    if layer == BATCH_NORM:
        a, b = ((trace.steps[step - 1] if step <= pair.common else trace.ending) for trace in (pair.a, pair.b))
        return a.buffers != b.buffers
    if step <= pair.common:
        ours, theirs = pair.a.steps[step - 1].noise, pair.b.steps[step - 1].noise
        if ours and theirs and ours.state != theirs.state:
            return True
    results = [[r.value for r in trace.reads if r.step == step - 1] for trace in (pair.a, pair.b)]
    same_test = step > pair.common and len(results[0]) == len(results[1])  # an accuracy may come out equal by luck
    return all(results) and (same_test or set(results[in_b]).isdisjoint(set(results[not in_b]) - {None}))


def running_statistics(pair: Pair, until: int) -> Iterator[Fact]:
    """Before the step `until`, the weights agree but for rounding."""
    records: list[tuple[int, Step | Ending, Step | Ending]] = [(k, a, b) for k, a, b in pair.steps() if k < until]
    records += [(pair.common, pair.a.ending, pair.b.ending)] if pair.both_ended and until > pair.common else []
    step = next((k for k, a, b in records if a.buffers and b.buffers and not _agree(pair, k, a, b)), None)
    if step is None:
        return
    if other_rates := [fact for fact in in_training(pair) if not fact.moves_weights]:
        yield other_rates[0]
        return
    blocks = [
        (name, block.location)
        for name, trace in pair.sides
        if (program := trace.program(step))
        for block in program.recomputations
        if block.normalises
    ]
    if len({name for name, _ in blocks}) == 1:
        yield RecomputedStatistics(step=step, places=blocks, side=blocks[0][0])
        return
    modes = [[m for m in p.modes if m.layer == BATCH_NORM] if (p := t.program(step)) else [] for t in (pair.a, pair.b)]
    strayed = any(record.train_mode_evaluations for trace in (pair.a, pair.b) for record in trace.steps[:step])
    places = both(*(own[0].location if own else "" for own in modes))
    yield (StrayStatistics if strayed else OtherStatistics)(step=step, places=places)


def _agree(pair: Pair, step: int, a: Step | Ending, b: Step | Ending) -> bool:
    if pair.divergence_step is None:
        return a.buffers == b.buffers
    return not pair.has_moments or math.isclose(a.buffer_squares, b.buffer_squares, rel_tol=pair.precision(step).step)
