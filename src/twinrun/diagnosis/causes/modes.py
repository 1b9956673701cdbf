"""Layers that act differently in training: dropout, and batch normalisation with its running statistics."""

from collections.abc import Iterator

from twinrun.diagnosis.findings import Candidate
from twinrun.diagnosis.pair import Pair, both
from twinrun.trace.records import BATCH_NORM, DROPOUT, Program


def in_training(pair: Pair) -> Iterator[Candidate]:
    found = (_compare(pair, step, layer, a, b) for step, a, b in pair.programs for layer in (DROPOUT, BATCH_NORM))
    yield from filter(None, found)


def _compare(pair: Pair, step: int, layer: str, a: Program, b: Program) -> Candidate | None:
    ours, theirs = ([mode for mode in program.modes if mode.layer == layer] for program in (a, b))
    rates = [[mode.rate for mode in side if mode.active] for side in (ours, theirs)]
    idle = [[mode for mode in side if not mode.active] for side in (ours, theirs)]
    if rates[0] == rates[1]:
        return None
    in_b = len(rates[1]) < len(rates[0])
    if len(rates[0]) != len(rates[1]) and len(idle[in_b]) > len(idle[not in_b]):
        both_slip = all(any(not m.active for p in trace.programs for m in p.modes) for trace in (pair.a, pair.b))
        if both_slip and step > 1 and pair.one_goes_on:  # the same slip, after epochs of different lengths
            return None
        message = f"At update {step:,}, {'AB'[in_b]} trains with its {layer} in evaluation mode, and {'BA'[in_b]} not."
        found = ("train", "eval") if in_b else ("eval", "train")
        return Candidate("train_eval_mode", step, message, [("AB"[in_b], idle[in_b][0].location)], found)
    if layer == BATCH_NORM and len(rates[0]) != len(rates[1]):
        return None  # the experiment on the two functions will find that
    what = "drops out" if layer == DROPOUT else "updates its running statistics"
    message = f"B's model {what} at the rates {rates[1] or 'none'}, and A's at {rates[0] or 'none'}."
    locations = both(*(side[0].location if side else "" for side in (ours, theirs)))
    return Candidate("architecture", step, message, locations, (rates[0], rates[1]), moves_weights=layer == DROPOUT)


def stray_passes(pair: Pair) -> Iterator[Candidate]:
    """A pass in training mode that is not trained on changes running statistics, and draws dropout masks."""
    strays = [
        [step.train_mode_evaluations for step in trace.steps] + [trace.ending.train_mode_evaluations]
        for trace in (pair.a, pair.b)
    ]
    both_ended = not pair.one_goes_on and pair.a.complete and pair.b.complete
    for layer in (BATCH_NORM, DROPOUT):
        locations = [
            {k: location for k, own in enumerate(side, 1) for kind, location in own if kind == layer} for side in strays
        ]
        if locations[0].keys() == locations[1].keys() or (all(locations) and pair.one_goes_on):
            continue
        step = min(locations[0].keys() ^ locations[1].keys())
        in_b = step in locations[1]
        if step <= pair.common + both_ended and _has_effect(pair, layer, step, in_b):
            when = f"Before update {step:,}" if step <= pair.common else "After training"
            effect = "makes the result random, and shifts later masks" if layer == DROPOUT else "changes its statistics"
            message = f"{when}, {'AB'[in_b]} makes a pass that it does not train on, with {layer} in training mode."
            found = ("eval", "train") if in_b else ("train", "eval")
            where = [("AB"[in_b], locations[in_b][step])]
            yield Candidate(
                "train_eval_mode",
                min(step, pair.common),
                f"{message} That {effect}.",
                where,
                found,
                moves_weights=False,
            )


def _has_effect(pair: Pair, layer: str, step: int, in_b: bool) -> bool:
    if layer == BATCH_NORM:
        a, b = ((trace.steps[step - 1] if step <= pair.common else trace.ending) for trace in (pair.a, pair.b))
        return a.buffers != b.buffers
    if step <= pair.common:
        ours, theirs = pair.a.steps[step - 1].noise, pair.b.steps[step - 1].noise
        if ours and theirs and ours.state != theirs.state:
            return True
    results = [{r.value for r in trace.reads if r.step == step - 1} for trace in (pair.a, pair.b)]
    return all(results) and results[in_b].isdisjoint(results[not in_b] - {None})


def running_statistics(pair: Pair) -> Iterator[Candidate]:
    """For runs whose weights agree throughout."""
    step = next((step for step, a, b in pair.steps() if a.buffers and b.buffers and a.buffers != b.buffers), None)
    if step is None:
        return
    if other_rates := [candidate for candidate in in_training(pair) if not candidate.moves_weights]:
        yield other_rates[0]
        return
    programs = pair.a.program(step), pair.b.program(step)
    locations = both(*(program.modes[0].location if program and program.modes else "" for program in programs))
    message = f"The weights agree, but batch normalisation's running statistics differ after update {step:,}."
    strayed = any(record.train_mode_evaluations for trace in (pair.a, pair.b) for record in trace.steps[:step])
    yield Candidate("train_eval_mode" if strayed else "unexplained", step, message, locations, moves_weights=False)
