"""The update itself: which tensors it changes, by which rule, at which rate, and from which state."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np

from twinrun.diagnosis.facts import ANYTHING, PASS_LENGTH, Fact, Places, by_side, named, other
from twinrun.diagnosis.findings import Kind
from twinrun.diagnosis.pair import Pair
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
        of_a, of_b = self.group.lr, other.group.lr
        tolerance = max(SETTING, self.config.precision + other.config.precision)
        return of_a is not None and of_b is not None and not math.isclose(of_a, of_b, rel_tol=tolerance, abs_tol=1e-15)


def optimized_parameters(pair: Pair) -> Iterator[Fact]:
    def differing(of_a: frozenset[int], of_b: frozenset[int]) -> list[int]:
        return [n for n, m in pair.partners.items() if (n in of_a) != (m in of_b)] if of_a and of_b else []

    step = next((k for k, _, _ in pair.steps() if differing(pair.a.updated(k), pair.b.updated(k))), None)
    if step is None:
        return
    now = pair.a.updated(step), pair.b.updated(step)
    weights = differing(pair.a.ever_updated, pair.b.ever_updated)
    # Out of lockstep, an unfreezing or a second optimizer rightly comes at another step. By hand, a zero
    # gradient looks like no update.
    if not weights and not pair.lengths_differ and pair.a.config(step).builtin and pair.b.config(step).builtin:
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
    names, more = tuple(weight.name for weight in left_out if weight.name), len(left_out) - 1
    which = f"{named(names, most=1) or f'the one of shape {left_out[0].shape}'}{f' and {more} more' * bool(more)}"
    why = " No input of its reentrant checkpoint needs a gradient, so the block gets none." * bool(blocks)
    message = (
        f"Update {step:,} changes {len(now[1])} tensors in B and {len(now[0])} in A: {name} leaves out {which}.{why}"
    )
    places = [(name, line) for line in lines if line]
    yield Fact("optimized_parameters", step, message, places, (len(now[0]), len(now[1])), names)


def _use_without_grad(trace: Trace, step: int, weight: int) -> str:
    """Return the line at which a weight is used under no_grad, if it is."""
    values = kept[0].values if (kept := trace.snapshot(step)) else []
    operands = [{"value": place} for place, value in enumerate(values) if value.weight == weight]
    return next((v.location for v in values if not v.with_grad and any(o in (v.args or ()) for o in operands)), "")


def optimizer(pair: Pair) -> Iterator[Fact]:
    other_rates = any(a.has_other_rate(b) for _, a, b in _rules(pair))
    for step, a, b in _rules(pair):
        # Only its effect can tell whether a rule of the script's own equals another. The walk by values sees that.
        if not (a.is_known and b.is_known) and (a.name != b.name or a.name == "hand-written"):
            continue
        keys = [key for key in a.settings | b.settings if not _close(a.settings.get(key), b.settings.get(key))]
        if not (a.is_known and b.is_known):  # what it does without a setting is unknown
            keys = [key for key in keys if key in a.group.settings and key in b.group.settings]
        if a.name != b.name:
            found = a.config.rule, b.config.rule
        elif keys and not (other_rates and all(_is_scheduled(pair, key) for key in keys)):
            found = a.spelled(keys), b.spelled(keys)
        else:
            continue
        message = f"B updates by {found[1]}, and A by {found[0]}.{named(_names(pair, a, b), ' For {}.')}"
        yield Fact("optimizer", step, message, _places(a, b, scheduled=False), found, _names(pair, a, b))
        return


def learning_rate(pair: Pair) -> Iterator[Fact]:
    found = next(((step, a, b) for step, a, b in _rules(pair) if a.has_other_rate(b)), None)
    if found is None:
        return
    step, a, b = found
    follows: frozenset[Kind] = frozenset()
    if step > 1 and a.config.plateau and a.config.plateau == b.config.plateau:
        follows = ANYTHING  # it goes by the score
    elif pair.lengths_differ and _same_schedule_stretched(pair):
        follows = PASS_LENGTH
    rates = a.group.lr or 0, b.group.lr or 0
    # At the first update, a schedule is to blame only if the runs do not have the same one.
    scheduled = step > 1 or a.config.schedule != b.config.schedule or a.config.schedule == "LambdaLR"
    message, names = (
        f"At update {step:,} the learning rate is {rates[1]:.6g} in B and {rates[0]:.6g} in A.",
        _names(pair, a, b),
    )
    message += " Until then they agree." * (step > 1)
    if a.config.schedule != b.config.schedule:
        message += f" B's schedule is {b.config.schedule or 'none'}, and A's {a.config.schedule or 'none'}."
    message, places = message + named(names, " For {}."), _places(a, b, scheduled)
    yield Fact("learning_rate", step, message, places, rates, names, follows=follows, by_drift=follows == ANYTHING)


def optimizer_state(pair: Pair) -> Iterator[Fact]:
    of_a, of_b = ({k for k, step in enumerate(t.steps, start=1) if step.restarted} for t in (pair.a, pair.b))
    if of_a and of_b and len(pair.a.steps) != len(pair.b.steps):
        return  # both restart, say for each epoch, and their epochs differ
    if steps := {step for step in of_a ^ of_b if step <= pair.common or pair.lengths_differ}:
        step = min(steps)
        name, trace = pair.sides[step in of_b]
        config = trace.config(step)
        message = (
            f"At update {step:,}, {name}'s {config.rule} starts afresh, without the averages that it had built up."
        )
        yield Fact("optimizer_state", step, message, [(name, config.location)], by_side(name, "lost", "kept"))


def skipped_updates(pair: Pair) -> Iterator[Fact]:
    if step := next((step for step, a, b in pair.steps() if a.skipped != b.skipped), None):
        side, trace = pair.sides[pair.b.steps[step - 1].skipped]
        a, b = (sum(record.skipped for record in own.steps) for own in (pair.a, pair.b))
        places = [(side, program.backward_location if (program := trace.program(step)) else "")]
        message = f"{side}'s GradScaler skips update {step:,}. In all, B skips {b:,} and A {a:,}."
        yield Fact("dtype", step, message, places, (a, b), follows=ANYTHING)


def rules_are_known(pair: Pair) -> bool:
    """Then the checks above have seen all of the update."""
    rules = [rule for _, a, b in _rules(pair) for rule in (a, b)]
    return bool(rules) and all(rule.is_known for rule in rules)


def replica_sync(pair: Pair) -> Iterator[Fact]:
    for step, a, b in pair.steps():
        if a.out_of_sync != b.out_of_sync:
            name, trace = pair.sides[b.out_of_sync]
            program = trace.program(step)
            lines = [program.input_location, program.backward_location] if program else [trace.config(step).location]
            message = (
                f"After update {step:,}, the ranks of {name} hold different weights. Those of {other(name)} do not."
            )
            yield Fact(
                "replica_sync", step, message, [(name, line) for line in lines], by_side(name, "apart", "in sync")
            )
            return


def _places(a: _Rule, b: _Rule, scheduled: bool) -> Places:
    """The values part in the call of `step`. The lines that made its settings follow."""
    return [
        (side, line)
        for side, config in (("B", b.config), ("A", a.config))
        for line in (config.step_location, config.schedule_location * scheduled, config.location)
    ]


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
        of_a, of_b = pair.a.config(step), pair.b.config(step)
        only_choice = step == 1 and len(of_a.groups) == len(of_b.groups) == 1
        for first in of_a.groups:
            partners = {pair.partners.get(number) for number in first.weights}
            for second in of_b.groups:
                if first.weights and second.weights and (only_choice or not partners.isdisjoint(second.weights)):
                    yield step, _Rule(of_a, first), _Rule(of_b, second)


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
    of_a, of_b = ([t.configs[step.config].groups[0].lr or 0 for step in t.steps] for t in (pair.a, pair.b))
    levels = [[rate for rate, _ in groupby(rates)] for rates in (of_a, of_b)]
    if len(levels[0]) == len(levels[1]) > 1 and np.allclose(levels[0], levels[1], rtol=1e-4):
        return True
    progress = np.linspace(0, 1, 50)
    curves = [np.interp(progress, np.linspace(0, 1, len(rates)), rates) for rates in (of_a, of_b)]
    return min(map(len, levels)) > 2 and float(np.abs(curves[0] - curves[1]).mean()) < 0.05 * max(of_a)
