"""The update itself: which tensors it changes, by which rule, at which rate, and from which state."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np

from twinrun.diagnosis.facts import (
    Agreement,
    Fact,
    LeftOutWeights,
    LostState,
    OtherRate,
    OtherRule,
    OutOfSync,
    RateFollowsScore,
    StretchedSchedule,
)
from twinrun.diagnosis.operations import operands_of
from twinrun.diagnosis.pair import Pair, both
from twinrun.diagnosis.tolerances import SETTING, STORED
from twinrun.recording.records import Group, OptimizerConfig
from twinrun.recording.trace import Trace


@dataclass(frozen=True)
class _Rule:
    """How some weights are updated, with the spellings of one rule made alike."""

    config: OptimizerConfig
    group: Group

    @property
    def name(self) -> str:
        return "Adam" if self.config.rule == "AdamW" else self.config.rule  # a setting tells those apart

    @property
    def is_known(self) -> bool:
        return self.config.builtin or self.name == "SGD"

    @property
    def settings(self) -> dict[str, Any]:
        settings = {key: value for key, value in self.group.settings.items() if value not in (0, False, None)}
        needs = {"decoupled_weight_decay": "weight_decay", "dampening": "momentum"}
        return {key: value for key, value in settings.items() if needs.get(key, key) in settings}

    def spelled(self, keys: list[str]) -> str:
        shown = [key for key in keys if key != "decoupled_weight_decay"] or keys
        return f"{self.config.rule} with {', '.join(f'{key}={self.group.settings.get(key, 0)}' for key in shown)}"

    def has_other_rate(self, other: "_Rule") -> bool:
        ours, theirs = self.group.lr, other.group.lr
        tolerance = max(SETTING, self.config.precision + other.config.precision)
        return (
            ours is not None and theirs is not None and not math.isclose(ours, theirs, rel_tol=tolerance, abs_tol=1e-15)
        )


def optimized_parameters(pair: Pair) -> Iterator[Fact]:
    def differing(ours: frozenset[int], theirs: frozenset[int]) -> list[int]:
        return [n for n, m in pair.partners.items() if (n in ours) != (m in theirs)] if ours and theirs else []

    step = next((k for k, _, _ in pair.steps() if differing(pair.a.updated(k), pair.b.updated(k))), None)
    if step is None:
        return
    now = pair.a.updated(step), pair.b.updated(step)
    weights = differing(pair.a.ever_updated, pair.b.ever_updated)
    # Out of lockstep, an unfreezing or a second optimizer rightly comes at another step. By hand, a zero
    # gradient looks like no update.
    if not weights and not pair.one_goes_on and pair.a.config(step).builtin and pair.b.config(step).builtin:
        weights = differing(*now)
    if not weights:
        return
    in_b = weights[0] in now[0]
    name, trace = pair.sides[in_b]
    numbers = [pair.partners[number] if in_b else number for number in weights]
    left_out = [trace.weights[number] for number in numbers]
    program = trace.program(step)
    blocks = [block.location for block in program.recomputations if block.cut_off] if program else []
    lines = *blocks, _use_without_grad(trace, step, numbers[0]), left_out[0].location, trace.config(step).location
    yield LeftOutWeights(
        step=step,
        places=[(name, line) for line in lines if line],
        values=(len(now[0]), len(now[1])),
        side=name,
        modules=tuple(weight.name for weight in left_out if weight.name),
        count=len(left_out),
        shape=left_out[0].shape,
        cut_off=bool(blocks),
    )


def _use_without_grad(trace: Trace, step: int, weight: int) -> str:
    """Return the line at which a weight is used under no_grad, if it is."""
    values = kept[0].values if (kept := trace.snapshot(step)) else []
    uses = (value for value in values if any(values[index].weight == weight for index in operands_of(value)))
    return next((value.location for value in uses if not value.with_grad), "")


def optimizer(pair: Pair) -> Iterator[Fact]:
    other_rates = any(a.has_other_rate(b) for _, a, b in _rules(pair))
    for step, a, b in _rules(pair):
        # Only its effect can tell whether a rule of the script's own equals another; `residual` looks at that.
        if not (a.is_known and b.is_known) and (a.name != b.name or a.name == "hand-written"):
            continue
        keys = [key for key in a.settings | b.settings if not _close(a.settings.get(key), b.settings.get(key))]
        if a.name != b.name:
            found = a.config.rule, b.config.rule
        elif keys and not (other_rates and all(_is_scheduled(pair, key) for key in keys)):
            found = a.spelled(keys), b.spelled(keys)
        else:
            continue
        yield OtherRule(
            step=step, places=both(a.config.location, b.config.location), values=found, modules=_names(pair, a, b)
        )
        return


def learning_rate(pair: Pair) -> Iterator[Fact]:
    found = next(((step, a, b) for step, a, b in _rules(pair) if a.has_other_rate(b)), None)
    if found is None:
        return
    step, a, b = found
    fact = OtherRate
    if step > 1 and a.config.plateau and a.config.plateau == b.config.plateau:
        fact = RateFollowsScore
    elif pair.one_goes_on and _same_schedule_stretched(pair):
        fact = StretchedSchedule
    rates = a.group.lr or 0, b.group.lr or 0
    # At the first update, a schedule is to blame only if the runs do not have the same one.
    scheduled = step > 1 or a.config.schedule != b.config.schedule or a.config.schedule == "LambdaLR"
    schedules = both(a.config.schedule_location, b.config.schedule_location) if scheduled else []
    yield fact(
        step=step,
        places=[*schedules, *both(a.config.location, b.config.location)],
        values=rates,
        modules=_names(pair, a, b),
        factor=rates[1] / rates[0] if rates[0] and a.name == b.name == "SGD" else None,
        schedules=(a.config.schedule, b.config.schedule) if scheduled else ("", ""),
    )


def optimizer_state(pair: Pair) -> Iterator[Fact]:
    ours, theirs = ({k for k, step in enumerate(t.steps, start=1) if step.restarted} for t in (pair.a, pair.b))
    if ours and theirs and len(pair.a.steps) != len(pair.b.steps):
        return  # both restart, say for each epoch, and their epochs differ
    if steps := {step for step in ours ^ theirs if step <= pair.common or pair.one_goes_on}:
        step = min(steps)
        name, trace = pair.sides[step in theirs]
        config, values = trace.config(step), ("lost", "kept") if name == "A" else ("kept", "lost")
        yield LostState(step=step, places=[(name, config.location)], values=values, side=name, rule=config.rule)


def same_rules(pair: Pair) -> Iterator[Agreement]:
    rules = [rule for _, a, b in _rules(pair) for rule in (a, b)]
    if rules and all(rule.is_known for rule in rules):  # then the checks above have seen all of it
        yield Agreement("optimizer")


def replica_sync(pair: Pair) -> Iterator[Fact]:
    for step, a, b in pair.steps():
        if a.out_of_sync != b.out_of_sync:
            name, trace = pair.sides[b.out_of_sync]
            program = trace.program(step)
            lines = [program.input_location, program.backward_location] if program else [trace.config(step).location]
            values = ("in sync", "apart") if b.out_of_sync else ("apart", "in sync")
            yield OutOfSync(step=step, places=[(name, line) for line in lines], values=values, side=name)
            return


def _names(pair: Pair, a: _Rule, b: _Rule) -> tuple[str, ...]:
    """Name the weights that two groups share, unless those are all of them."""
    shared = sorted({pair.partners.get(number, -1) for number in a.group.weights}.intersection(b.group.weights))
    return tuple(pair.b.weights[n].name for n in shared) if len(shared) < len(pair.b.ever_updated) else ()


def _rules(pair: Pair) -> Iterator[tuple[int, _Rule, _Rule]]:
    """Yield each two groups that hold the same weight, at the first step where they meet."""
    seen = set()
    for step, a, b in pair.steps():
        if (a.config, b.config) in seen:
            continue
        seen.add((a.config, b.config))
        ours, theirs = pair.a.config(step), pair.b.config(step)
        only_choice = step == 1 and len(ours.groups) == len(theirs.groups) == 1
        for first in ours.groups:
            partners = {pair.partners.get(number) for number in first.weights}
            for second in theirs.groups:
                if first.weights and second.weights and (only_choice or not partners.isdisjoint(second.weights)):
                    yield step, _Rule(ours, first), _Rule(theirs, second)


def _close(first: Any, second: Any) -> bool:
    if isinstance(first, list) and isinstance(second, list):
        return len(first) == len(second) and all(map(_close, first, second))
    numbers = isinstance(first, int | float) and isinstance(second, int | float)
    return math.isclose(first, second, rel_tol=STORED) if numbers else bool(first == second)


def _is_scheduled(pair: Pair, key: str) -> bool:
    """A one-cycle schedule moves the momentum along with the rate."""
    courses = [{repr(config.groups[0].settings.get(key)) for config in trace.configs} for trace in (pair.a, pair.b)]
    return key in ("momentum", "betas") and max(map(len, courses)) > 1


def _same_schedule_stretched(pair: Pair) -> bool:
    """A schedule by epoch, or over the whole run, keeps its course when an epoch has more updates."""
    ours, theirs = ([t.configs[step.config].groups[0].lr or 0 for step in t.steps] for t in (pair.a, pair.b))
    levels = [[rate for rate, _ in groupby(rates)] for rates in (ours, theirs)]
    if len(levels[0]) == len(levels[1]) > 1 and np.allclose(levels[0], levels[1], rtol=1e-4):
        return True
    progress = np.linspace(0, 1, 50)
    curves = [np.interp(progress, np.linspace(0, 1, len(rates)), rates) for rates in (ours, theirs)]
    return min(map(len, levels)) > 2 and float(np.abs(curves[0] - curves[1]).mean()) < 0.05 * max(ours)
