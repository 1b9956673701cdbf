"""The update itself: which tensors it changes, by which rule, at which rate, and from which state."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np

from twinrun.diagnosis.findings import KINDS, Candidate, Kind
from twinrun.diagnosis.pair import Pair, both
from twinrun.trace.records import Group, OptimizerConfig

_PASS_LENGTH: frozenset[Kind] = frozenset({"batch_size", "dropped_samples", "data_split"})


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
        tolerance = max(1e-6, self.config.precision + other.config.precision)
        return (
            ours is not None and theirs is not None and not math.isclose(ours, theirs, rel_tol=tolerance, abs_tol=1e-15)
        )


def optimized_parameters(pair: Pair) -> Iterator[Candidate]:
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
    weight = trace.weights[pair.partners[weights[0]] if in_b else weights[0]]
    message = (
        f"Update {step:,} changes {len(now[1])} tensors in B and {len(now[0])} in A: {name} leaves out the one of "
        f"shape {weight.shape}{f' and {len(weights) - 1} more' if len(weights) > 1 else ''}."
    )
    locations = [(name, weight.location), (name, trace.config(step).location)]
    yield Candidate("optimized_parameters", step, message, locations, (len(now[0]), len(now[1])))


def optimizer(pair: Pair) -> Iterator[Candidate]:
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
        message = f"B updates by {found[1]}, and A by {found[0]}."
        yield Candidate("optimizer", step, message, both(a.config.location, b.config.location), found)
        return


def learning_rate(pair: Pair) -> Iterator[Candidate]:
    found = next(((step, a, b) for step, a, b in _rules(pair) if a.has_other_rate(b)), None)
    if found is None:
        return
    step, a, b = found
    follows_from: frozenset[Kind] = frozenset()
    if step > 1 and a.config.plateau and a.config.plateau == b.config.plateau:
        follows_from = frozenset(KINDS) - {"learning_rate", "step_count"}
    elif pair.one_goes_on and _same_schedule_stretched(pair):
        follows_from = _PASS_LENGTH
    rates = a.group.lr or 0, b.group.lr or 0
    message = f"At update {step:,} the learning rate is {rates[1]:.6g} in B and {rates[0]:.6g} in A."
    message += " Until then they agree." if step > 1 else ""
    locations = both(*(rule.config.schedule_location or rule.config.location for rule in (a, b)))
    factor = rates[1] / rates[0] if rates[0] and a.name == b.name == "SGD" else None
    yield Candidate("learning_rate", step, message, locations, rates, follows_from, factor)


def optimizer_state(pair: Pair) -> Iterator[Candidate]:
    ours, theirs = ({k for k, step in enumerate(t.steps, start=1) if step.restarted} for t in (pair.a, pair.b))
    if ours and theirs and len(pair.a.steps) != len(pair.b.steps):
        return  # both restart, say for each epoch, and their epochs differ
    if steps := {step for step in ours ^ theirs if step <= pair.common or pair.one_goes_on}:
        step = min(steps)
        name, trace = pair.sides[step in theirs]
        config = trace.config(step)
        message = (
            f"At update {step:,}, {name}'s {config.rule} starts afresh, without the averages that it had built up."
        )
        found = ("lost", "kept") if name == "A" else ("kept", "lost")
        yield Candidate("optimizer_state", step, message, [(name, config.location)], found)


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
    return math.isclose(first, second, rel_tol=1e-7) if numbers else bool(first == second)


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
