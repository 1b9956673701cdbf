"""What the recorder notes of the forward pass: the modes of dropout and batch normalisation, and a broadcast."""

import math
from collections.abc import Iterator

from twinrun.diagnosis.facts import ANYTHING, Fact, both, by_side, named, other
from twinrun.diagnosis.findings import Kind
from twinrun.diagnosis.pair import Pair
from twinrun.errors import listing
from twinrun.recording.records import BATCH_NORM, DROPOUT, Ending, Mode, Program, Step


def in_training(pair: Pair) -> Iterator[Fact]:
    # Of compiled code, only the submodules are known.
    programs = [(step, a, b) for step, a, b in pair.programs if (a.compiled is None) == (b.compiled is None)]
    yield from filter(None, (_compare(pair, k, layer, a, b) for k, a, b in programs for layer in (DROPOUT, BATCH_NORM)))


def normalised_rows(pair: Pair) -> Iterator[Fact]:
    programs = [program for trace in (pair.a, pair.b) if (program := trace.program(1))]
    if len(programs) == 2 and pair.a.steps[0].rows == pair.b.steps[0].rows and pair.same_shapes:
        of_a, of_b = ([mode for mode in program.modes if mode.active and mode.rows] for program in programs)
        in_parts = [(trace.ranks, trace.steps[0].passes) for trace in (pair.a, pair.b)]
        if of_a and of_b and of_a[0].rows != of_b[0].rows and in_parts[0] != in_parts[1]:
            places, modules = both(of_a[0].location, of_b[0].location), tuple(mode.module for mode in of_b)
            message = (
                f"Both update on the same number of rows, but batch normalisation{named(modules, ' ({})')} takes its "
                f"statistics over {of_b[0].rows:,} at a time in B and {of_a[0].rows:,} in A: over those of one rank "
                "and one pass."
            )
            yield Fact("architecture", 1, message, places, (of_a[0].rows, of_b[0].rows), modules)


def target_shape(pair: Pair) -> Iterator[Fact]:
    for step, a, b in pair.programs:
        if (a.broadcast is None) != (b.broadcast is None) and (broadcast := a.broadcast or b.broadcast):
            side, (prediction, target, location) = "A" if a.broadcast else "B", broadcast
            message = (
                f"In {side}, predictions of shape {prediction} meet targets of shape {target}. They broadcast, "
                "so every prediction is compared with every row's target."
            )
            values = by_side(side, f"{prediction} against {target}", "matching shapes")
            yield Fact("target_shape", step, message, [(side, location)], values)
            return


def _compare(pair: Pair, step: int, layer: str, a: Program, b: Program) -> Fact | None:
    of_a, of_b = ([mode for mode in program.modes if mode.layer == layer] for program in (a, b))
    rates = [[mode.rate for mode in side if mode.active] for side in (of_a, of_b)]
    idle = [[mode for mode in side if not mode.active] for side in (of_a, of_b)]
    if rates[0] == rates[1] or _rates_by_layer(of_a) == _rates_by_layer(of_b):
        return None
    in_b = len(rates[1]) < len(rates[0])
    if len(rates[0]) != len(rates[1]) and len(idle[in_b]) > len(idle[not in_b]):
        both_slip = all(any(not m.active for p in trace.programs for m in p.modes) for trace in (pair.a, pair.b))
        if both_slip and step > 1 and pair.lengths_differ:  # the same slip, after epochs of different lengths
            return None
        side, modules = "AB"[in_b], tuple(mode.module for mode in idle[in_b])
        what = f"its {layer}{named(modules, ' ({})')} in evaluation mode"
        message = f"At update {step:,}, {side} trains with {what}, and {other(side)} not."
        places = [(side, idle[in_b][0].location)]
        return Fact("train_eval_mode", step, message, places, by_side(side, "eval", "train"), modules)
    if layer == BATCH_NORM and len(rates[0]) != len(rates[1]):
        return None  # the walk over the values will find that
    odd = [
        [mode for mode in own if mode.rate not in other] or own for own, other in ((of_a, rates[1]), (of_b, rates[0]))
    ]
    values, modules = (_rates_by_layer(of_a), _rates_by_layer(of_b)), tuple(mode.module for mode in odd[1] or odd[0])
    what = "drops out" if layer == DROPOUT else "updates its running statistics"
    message = f"B's model {what} {_spelled(values[1])}, and A's {_spelled(values[0])}.{named(modules, ' See {}.', 2)}"
    places = both(*(side[0].location if side else "" for side in odd))
    return Fact("architecture", step, message, places, values, modules, moves_weights=layer == DROPOUT)


def _spelled(rates: list[float]) -> str:
    if len(set(rates)) > 1:
        return f"at the rates {listing(map(str, rates))}"
    return f"at the rate {rates[0]}{f' in {len(rates)} layers' * (len(rates) > 1)}" if rates else "nowhere"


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
        if places[0].keys() == places[1].keys() or (all(places) and pair.lengths_differ):
            continue
        step = min(places[0].keys() ^ places[1].keys())
        in_b = step in places[1]
        if step <= pair.common + pair.both_ended and _has_effect(pair, layer, step, in_b):
            side, when = "AB"[in_b], "After training" if step > pair.common else f"Before update {step:,}"
            what = f"a pass that it does not train on, with {layer} in training mode"
            effect = "makes the result random, and shifts later masks" if layer == DROPOUT else "changes its statistics"
            message, values = f"{when}, {side} makes {what}. That {effect}.", by_side(side, "train", "eval")
            where = [(side, places[in_b][step])]
            yield Fact("train_eval_mode", min(step, pair.common), message, where, values, moves_weights=False)


def _has_effect(pair: Pair, layer: str, step: int, in_b: bool) -> bool:
    if layer == BATCH_NORM:
        a, b = ((trace.steps[step - 1] if step <= pair.common else trace.ending) for trace in (pair.a, pair.b))
        return a.buffers != b.buffers
    if step <= pair.common:
        of_a, of_b = pair.a.steps[step - 1].noise, pair.b.steps[step - 1].noise
        if of_a and of_b and of_a.state != of_b.state:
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
    message = f"The weights agree, but batch normalisation's running statistics differ after update {step:,}."
    if len({name for name, _ in blocks}) == 1:
        why = f"{blocks[0][0]} checkpoints a block that holds it, and updates them again when that is recomputed."
        yield Fact("train_eval_mode", step, f"{message} {why}", blocks, moves_weights=False)
        return
    modes = [[m for m in p.modes if m.layer == BATCH_NORM] if (p := t.program(step)) else [] for t in (pair.a, pair.b)]
    strayed = any(record.train_mode_evaluations for trace in (pair.a, pair.b) for record in trace.steps[:step])
    places = both(*(own[0].location if own else "" for own in modes))
    kind: Kind = "train_eval_mode" if strayed else "unexplained"
    yield Fact(kind, step, message, places, moves_weights=False, follows=ANYTHING, by_drift=not strayed)


def _agree(pair: Pair, step: int, a: Step | Ending, b: Step | Ending) -> bool:
    if pair.divergence_step is None:
        return a.buffers == b.buffers
    return not pair.checks_gradients or math.isclose(
        a.buffer_squares, b.buffer_squares, rel_tol=pair.precision(step).step
    )
