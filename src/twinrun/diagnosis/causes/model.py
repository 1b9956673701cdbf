"""The model and its loss: starting values, modes, precision, and the function that they compute."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import zip_longest
from typing import TYPE_CHECKING

import numpy as np

from twinrun.diagnosis.findings import Candidate
from twinrun.diagnosis.pair import Pair, both, gap
from twinrun.trace.operations import PICK, is_loss, short_name
from twinrun.trace.records import Program, Snapshot, Value
from twinrun.trace.trace import Arrays, Trace

if TYPE_CHECKING:
    from twinrun.diagnosis.experiment import Outcome, Subject

_MOST_EXPERIMENTS = 6
_ONLY_RESHAPE = {PICK, "view", "reshape", "flatten", "squeeze", "unsqueeze", "contiguous", "t", "T", "to", "float"}


def initial_weights(pair: Pair) -> Iterator[Candidate]:
    sizes = [sum(math.prod(w.shape) for w in trace.weights if w.step <= 2) for trace in (pair.a, pair.b)]
    if not pair.same_start and not pair.same_shapes and sizes[0] != sizes[1]:
        yield _other_shapes(pair, sizes)
        return
    differing = [(pair.a.weights[n], pair.b.weights[m]) for n, m in sorted(pair.partners.items())]
    differing = [(a, b) for a, b in differing if a.digest != b.digest and (not pair.same_start or a.step == b.step > 2)]
    start = pair.tensors(1, "before")
    if pair.same_start and not differing or not pair.same_start and start and gap(*start[0]) < 2e-7:
        return
    a, b = differing[0] if differing else (pair.a.weights[0], pair.b.weights[0])
    step = a.step if pair.same_start else 0
    message = f"The weights start from other values: {len(differing) or 'all'} of {len(pair.b.weights)} tensors, the first of shape {b.shape}."
    sites = both(a.site, b.site)
    seeds = [next((s for s in trace.seedings if "torch" in s.generator), None) for trace in (pair.a, pair.b)]
    values: tuple[object, object] = tuple(f"spread {np.std(x):.4g}" for x in start[0]) if start else (None, None)  # type: ignore[assignment]
    if seeds[0] and seeds[1] and seeds[0].seed != seeds[1].seed:
        values = seeds[0].seed, seeds[1].seed
        message += f" B's seed is {values[1]}, and A's {values[0]}."
        sites = both(seeds[0].site, seeds[1].site)
    # A model made anew in mid-run draws from wherever the generator then stands.
    yield Candidate(
        "initial_weights", step, message, sites, values, frozenset({"batch_order", "rng_stream", "batch_size"})
    )


def _other_shapes(pair: Pair, sizes: list[int]) -> Candidate:
    a, b = next(
        ((a, b) for a, b in zip_longest(pair.a.weights, pair.b.weights) if not a or not b or a.shape != b.shape),
        (None, None),
    )
    shapes = [f"shape {weight.shape}" if weight else "none" for weight in (a, b)]
    message = f"B's model has {sizes[1]:,} weights and A's {sizes[0]:,}. The first tensor to differ has {shapes[1]} in B and {shapes[0]} in A."
    programs = pair.a.program(1), pair.b.program(1)
    other_width = bool(
        programs[0] and programs[1] and math.prod(programs[0].input_shape) != math.prod(programs[1].input_shape)
    )
    candidate = Candidate(
        "architecture", 0, message, both(a.site if a else "", b.site if b else ""), (sizes[0], sizes[1])
    )
    only_first = len(pair.a.weights) == len(pair.b.weights) == len(pair.partners) + 1
    return (
        replace(candidate, step=1, follows_from=frozenset({"input_values"}))
        if other_width and only_first
        else candidate
    )


def dtype(pair: Pair) -> Iterator[Candidate]:
    for step, a, b in pair.programs:
        if a.dtypes and b.dtypes and a.dtypes != b.dtypes:
            values = " and ".join(a.dtypes), " and ".join(b.dtypes)
            message = f"B computes in {values[1]}, and A in {values[0]}."
            yield Candidate("dtype", step, message, both(a.input_site, b.input_site), values)
            return


def target_shape(pair: Pair) -> Iterator[Candidate]:
    for step, a, b in pair.programs:
        if (a.broadcast is None) != (b.broadcast is None) and (found := a.broadcast or b.broadcast):
            name, (prediction, target, site) = "AB"[a.broadcast is None], found
            message = (
                f"In {name}, predictions of shape {prediction} meet targets of shape {target}. They broadcast, "
                "so every prediction is compared with every row's target."
            )
            values = f"{prediction} against {target}", "matching shapes"
            yield Candidate("target_shape", step, message, [(name, site)], values if name == "A" else values[::-1])
            return


def modes(pair: Pair) -> Iterator[Candidate]:
    for step, a, b in pair.programs:
        for layer in ("dropout", "batch normalisation"):
            ours, theirs = ([mode for mode in program.modes if mode.layer == layer] for program in (a, b))
            rates = [[mode.rate for mode in side if mode.active] for side in (ours, theirs)]
            if rates[0] == rates[1]:
                continue
            idle = [[mode for mode in side if not mode.active] for side in (ours, theirs)]
            lacking = int(len(rates[1]) < len(rates[0]))
            if len(rates[0]) != len(rates[1]) and len(idle[lacking]) > len(idle[1 - lacking]):
                if (
                    pair.one_goes_on
                    and step > 1
                    and all(any(not m.active for p in t.programs for m in p.modes) for t in (pair.a, pair.b))
                ):
                    continue  # both make the same slip, after epochs of different lengths
                message = f"At update {step:,}, {'AB'[lacking]} trains with its {layer} in evaluation mode, and {'BA'[lacking]} in training mode."
                values = ("eval", "train") if lacking == 0 else ("train", "eval")
                yield Candidate("train_eval_mode", step, message, [("AB"[lacking], idle[lacking][0].site)], values)
            elif layer == "dropout" or len(rates[0]) == len(rates[1]):
                what = "drops out at the rates" if layer == "dropout" else "updates its running statistics at the rates"
                message = f"B's model {what} {rates[1] or 'none'}, and A's at {rates[0] or 'none'}."
                sites = both(*(side[0].site if side else "" for side in (ours, theirs)))
                yield Candidate(
                    "architecture", step, message, sites, (rates[0], rates[1]), moves_weights=layer == "dropout"
                )
            else:
                continue
            return


def stray_passes(pair: Pair) -> Iterator[Candidate]:
    """A pass in training mode that is not trained on changes running statistics, and draws dropout masks."""
    strays = [[step.strays for step in trace.steps] + [trace.ending.strays] for trace in (pair.a, pair.b)]
    for layer in ("batch normalisation", "dropout"):
        found = [
            [(k, site) for k, step in enumerate(side, start=1) for own, site in step if own == layer] for side in strays
        ]
        steps = [{k for k, _ in side} for side in found]
        if steps[0] == steps[1] or (all(steps) and pair.one_goes_on):
            continue
        step = min(steps[0] ^ steps[1])
        side = int(step in steps[1])
        if step > pair.common + (not pair.one_goes_on and pair.a.complete and pair.b.complete) or not _has_effect(
            pair, layer, step, side
        ):
            continue
        effect = (
            "changes its running statistics"
            if layer != "dropout"
            else "makes the result random, and shifts later masks"
        )
        when = f"Before update {step:,}" if step <= pair.common else "After training"
        message = f"{when}, {'AB'[side]} makes a pass that it does not train on, with {layer} in training mode. That {effect}."
        sites = [("AB"[side], site) for k, site in found[side] if k == step]
        yield Candidate(
            "train_eval_mode",
            min(step, pair.common),
            message,
            sites,
            ("eval", "train") if side else ("train", "eval"),
            moves_weights=False,
        )
        return


def _has_effect(pair: Pair, layer: str, step: int, side: int) -> bool:
    if layer != "dropout":
        buffers = [[s.buffers for s in trace.steps] + [trace.ending.buffers] for trace in (pair.a, pair.b)]
        return buffers[0][step - 1] != buffers[1][step - 1]
    if step <= pair.common:
        a, b = pair.a.steps[step - 1].noise, pair.b.steps[step - 1].noise
        if a and b and a.state != b.state:
            return True
    readings = [[r for r in trace.readings if r.step == step - 1] for trace in (pair.a, pair.b)]
    return all(readings) and not {r.value for r in readings[1 - side] if r.value is not None} & {
        r.value for r in readings[side]
    }


def function(pair: Pair) -> Iterator[Candidate]:
    """Do the two programs compute the same gradient from the same weights and rows?"""
    trials = [(step, a, b) for step, a, b in pair.programs if step == 1 or a.text != b.text][:_MOST_EXPERIMENTS]
    if pair.parting and (a := pair.a.program(pair.parting)) and (b := pair.b.program(pair.parting)):
        trials.append((pair.parting, a, b))  # a clamp, say, may bite only now
    for step, a, b in {trial[0]: trial for trial in trials}.values():
        snapshots = _snapshot(pair.a, step), _snapshot(pair.b, step)
        if snapshots[0] and snapshots[1] and _worth_an_experiment(pair, step, a, b, snapshots[0], snapshots[1]):
            from twinrun.diagnosis.experiment import Subject, experiment  # it needs torch, which takes seconds

            subjects = [Subject(*snapshots[0]), Subject(*snapshots[1])]
            dropout = [any(mode.active and mode.layer == "dropout" for mode in program.modes) for program in (a, b)]
            if all(s.reproduces_itself(pair.tolerance(step), d) for s, d in zip(subjects, dropout, strict=True)):
                rows = [
                    trace.rows(trace.steps[s.snapshot.step - 1])
                    for trace, s in zip((pair.a, pair.b), subjects, strict=True)
                ]
                same_rows = rows[0].shape == rows[1].shape and (
                    gap(rows[0][:, :2], rows[1][:, :2]) < 1e-5
                    or (len(np.unique(rows[0][:, 2])) > 1 and gap(rows[0][:, 2], rows[1][:, 2]) < 1e-5)
                )
                outcome = experiment(pair, subjects[0], subjects[1], same_rows)
                if outcome and outcome.gradients is not False:
                    yield from _interpret(outcome, step, a, b, subjects[0], subjects[1])


def _snapshot(trace: Trace, step: int) -> tuple[Snapshot, Arrays] | None:
    """Return this step in full, or else another that ran the same program."""
    program = trace.steps[step - 1].program
    kept = [k for k in trace.snapshot_steps() if trace.steps[k - 1].program == program]
    return trace.snapshot(step if step in kept else kept[0]) if kept else None


def _worth_an_experiment(pair: Pair, step: int, a: Program, b: Program, *snapshots: tuple[Snapshot, Arrays]) -> bool:
    if a.structure == b.structure and step > (pair.parting or 0):
        # A constant that is new at every step comes from the data or the weights, and differs with them.
        variants = [Counter(program.structure for program in trace.programs)[a.structure] for trace in (pair.a, pair.b)]
        if min(variants) > 4 and a.text != b.text:
            return False
    constants = [
        [
            arrays[f"value{index}"]
            for index, value in enumerate(snapshot.values)
            if value.kind == "data" and not value.primary
        ]
        for snapshot, arrays in snapshots
    ]
    same_constants = len(constants[0]) == len(constants[1]) and all(map(np.array_equal, *constants))
    return a.text != b.text or not same_constants or step == pair.parting and not _same_loss(pair, step)


def _same_loss(pair: Pair, step: int) -> bool:
    a, b = pair.a.steps[step - 1], pair.b.steps[step - 1]
    return (
        a.loss == b.loss
        or not np.array_equal(pair.a.rows(a), pair.b.rows(b))
        or a.noise != b.noise
        and bool(a.noise and b.noise and a.noise.state != b.noise.state)
    )


def _interpret(
    outcome: "Outcome", step: int, a: Program, b: Program, ours: "Subject", theirs: "Subject"
) -> Iterator[Candidate]:
    model = first_difference(ours.values[: ours.output + 1], theirs.values[: theirs.output + 1])
    loss = first_difference(ours.values[ours.output + 1 :], theirs.values[theirs.output + 1 :])
    # Past the last layer, a softmax may belong to either. If both name the same loss, it is the model's.
    same_loss = outcome.loss_function is False or _losses(ours.values) == _losses(theirs.values) != []
    in_model = outcome.layers or (outcome.outputs and same_loss and not outcome.factor)
    blocked = outcome.gradients and not outcome.outputs and outcome.loss_function is False and model and not loss
    if in_model or blocked:
        effect = (
            "the same output, but another gradient"
            if not in_model
            else f"outputs that differ by {min(outcome.output_gap, 9):.2g} of their size"
        )
        message = f"From the same weights and rows, the models give {effect}. {describe(model)}".strip()
        sites = both(*(v.site if v else "" for v in model)) if model else both(a.input_site, b.input_site)
        values = _spelled(model)
        in_other_mode = [sorted({v.training for v in s.values if v.in_model}) for s in (ours, theirs)]
        if (
            in_other_mode[0] != in_other_mode[1]
            and all(in_other_mode)
            and (
                not model
                or len({v.training for v in model if v}) > 1
                or [m.active for m in a.modes] != [m.active for m in b.modes]
                or a.structure != b.structure
                and not (a.modes or b.modes)
                and step > 1
            )
        ):
            side = int(False in in_other_mode[1])
            message = f"At update {step:,}, {'AB'[side]}'s model is in evaluation mode, and computes something else."
            yield Candidate("train_eval_mode", step, message, sites, ("train", "eval") if side else ("eval", "train"))
        else:
            yield Candidate("architecture", step, message, sites, values)
    if (outcome.loss_function and (outcome.layers is not False or not in_model)) or (
        outcome.gradients and not in_model and not blocked
    ):
        message = (
            f"From the same outputs and targets, B's loss is {outcome.losses[1]:.6g} and A's {outcome.losses[0]:.6g}."
        )
        message += f" B's gradient is {outcome.factor:.4g} times A's." if outcome.factor else ""
        message += f" {describe(loss)}" if loss else ""
        sites = both(*(v.site if v else "" for v in loss)) if loss else []
        yield Candidate(
            "loss_function",
            step,
            message,
            sites + both(a.loss_site, b.loss_site),
            outcome.losses,
            frozenset({"target_shape"}),
            outcome.factor,
        )


Difference = tuple[Value | None, Value | None]


def first_difference(ours: list[Value], theirs: list[Value]) -> Difference | None:
    """Return the first two operations that are not alike, passing over mere reshaping if there is more."""
    for skipped in (_ONLY_RESHAPE | {"dropout"}, {PICK}):
        operations = [
            [v for v in side if v.kind == "op" and short_name(v.name) not in skipped] for side in (ours, theirs)
        ]
        for a, b in zip_longest(*operations):
            if spell(a) != spell(b):
                return a, b
    return None


def spell(value: Value | None) -> str:
    if value is None:
        return "nothing more"
    plain = (int, float, str)
    constants = [repr(item) for item in value.args if isinstance(item, plain)]
    constants += [
        f"{key}={item!r}" for key, item in (value.kwargs or {}).items() if isinstance(item, plain) and key != "inplace"
    ]
    return f"{short_name(value.name).rstrip('_')}({', '.join(constants)})"


def describe(difference: Difference | None) -> str:
    return f"Where A calls {spell(difference[0])}, B calls {spell(difference[1])}." if difference else ""


def _spelled(difference: Difference | None) -> tuple[object, object]:
    return (spell(difference[0]), spell(difference[1])) if difference else (None, None)


def _losses(values: list[Value]) -> list[str]:
    return [short_name(value.name) for value in values if is_loss(short_name(value.name))]
