"""From the gradient to the update: leftovers, clipping, the rule, its rate and its state."""

import math
from collections.abc import Iterator
from itertools import groupby
from typing import Any

import numpy as np

from twinrun.diagnosis.findings import KINDS, Candidate, Kind
from twinrun.diagnosis.pair import Pair, both
from twinrun.trace.records import Group, Setup
from twinrun.trace.trace import Trace

_ANY: frozenset[Kind] = frozenset(KINDS) - {"learning_rate", "step_count"}
_PASS_LENGTH: frozenset[Kind] = frozenset({"batch_size", "dropped_samples", "data_split"})
_NEUTRAL = (0, False, None)


def stale_gradients(pair: Pair) -> Iterator[Candidate]:
    for step, a, b in pair.steps():
        emptied = [not trace.updated(step) and trace.setup(step).builtin for trace in (pair.a, pair.b)]
        if a.stale != b.stale:
            name, problem = "AB"[b.stale], "adds to gradients that are left over from before"
        elif a.rows != b.rows and a.rows + a.discarded == b.rows + b.discarded:
            name, problem = "AB"[b.rows < a.rows], "clears the gradients of its earlier batches before it uses them"
        elif emptied[0] != emptied[1]:
            name, problem = "AB"[emptied[1]], "has no gradients: they were cleared first, or never computed"
        else:
            continue
        program = (pair.a if name == "A" else pair.b).program(step)
        sites = [(name, program.backward_site)] if program else []
        values = tuple(problem if side == name else "uses this update's gradients" for side in "AB")
        yield Candidate(
            "stale_gradients", step, f"In {name}, update {step:,} {problem}.", sites, (values[0], values[1])
        )
        return


def gradient_transform(pair: Pair) -> Iterator[Candidate]:
    (ours, limit_a, first_a), (theirs, limit_b, first_b) = _transform(pair.a), _transform(pair.b)
    if ours == theirs and math.isclose(limit_a, limit_b, rel_tol=1e-3):
        return
    for kind, limit, other_kind, other in ((ours, limit_a, theirs, pair.b), (theirs, limit_b, ours, pair.a)):
        # The same clip may bite in one run only, once their weights have parted.
        measure = 1 if kind == "clips the gradient's norm to" else 2
        if (
            kind.startswith("clips")
            and not other_kind
            and all(s.gradient and s.gradient[measure] <= limit for s in other.steps)
        ):
            return
    step = min(first_a, first_b)
    values = [
        f"{kind} {limit:.4g}" if limit else kind or "leaves the gradient as it is"
        for kind, limit in ((ours, limit_a), (theirs, limit_b))
    ]
    scales = [
        limit if kind.startswith("scales") else None if kind else 1.0
        for kind, limit in ((ours, limit_a), (theirs, limit_b))
    ]
    sites = both(
        *(
            t.steps[first - 1].gradient_site if first <= len(t.steps) else ""
            for t, first in ((pair.a, first_a), (pair.b, first_b))
        )
    )
    message = f"After the backward pass, B {values[1]}, and A {values[0]}. That first tells at update {step:,}."
    factor = scales[1] / scales[0] if scales[0] and scales[1] else None
    yield Candidate("gradient_transform", step, message, sites, (values[0], values[1]), factor=factor)


def _transform(trace: Trace) -> tuple[str, float, int]:
    """Return what the script does to its gradients, the number in that, and the first step where it tells."""
    effects = {
        step: record.gradient
        for step, record in enumerate(trace.steps, start=1)
        if record.gradient
        and record.gradient[1]
        and abs(record.gradient[0] - record.gradient[1]) > 3e-7 * record.gradient[0]
    }
    if not effects:
        return "", 0, 10**18
    before, after, largest = np.array(list(effects.values())).T
    options = [
        ("clips the gradient's norm to", after),
        ("clips each gradient to", largest),
        ("scales the gradient by", after / np.maximum(before, 1e-300)),
    ]
    if len(effects) == 1 and float(f"{largest[0]:.3g}") == round(largest[0], 7):
        del options[0]
    for kind, values in options:
        if np.ptp(values) <= 1e-3 * values.max():
            return kind, float(np.median(values)), min(effects)
    return "alters the gradient", 0, min(effects)


def optimized_parameters(pair: Pair) -> Iterator[Candidate]:
    def differing(ours: frozenset[int], theirs: frozenset[int]) -> list[int]:
        return [n for n, m in pair.partners.items() if (n in ours) != (m in theirs)]

    steps = range(1, pair.common + 1)
    found = next(
        (
            k
            for k in steps
            if pair.a.updated(k) and pair.b.updated(k) and differing(pair.a.updated(k), pair.b.updated(k))
        ),
        None,
    )
    if found is None:
        return
    ever = [
        frozenset().union(*{trace.updated(k) for k in range(1, len(trace.steps) + 1)}) for trace in (pair.a, pair.b)
    ]
    weights = differing(*ever)
    in_lockstep = len(pair.a.steps) == len(pair.b.steps) and pair.a.setup(found).builtin and pair.b.setup(found).builtin
    if not weights and not in_lockstep:  # an unfreezing or a second optimizer then comes at another step
        return
    weights = weights or differing(pair.a.updated(found), pair.b.updated(found))
    name = "B" if weights[0] in pair.a.updated(found) else "A"
    trace, number = (pair.b, pair.partners[weights[0]]) if name == "B" else (pair.a, weights[0])
    counts = len(pair.a.updated(found)), len(pair.b.updated(found))
    message = (
        f"Update {found:,} changes {counts[1]} tensors in B and {counts[0]} in A: {name} leaves out the one of shape "
        f"{trace.weights[number].shape}{f' and {len(weights) - 1} more' if len(weights) > 1 else ''}."
    )
    sites = [(name, trace.weights[number].site), (name, trace.setup(found).site)]
    yield Candidate("optimized_parameters", found, message, sites, counts)


def optimizer(pair: Pair) -> Iterator[Candidate]:
    rate_step = next((step for step, *rest in _groups(pair) if _rates_differ(*rest)), None)
    for step, ours, theirs, a, b in _groups(pair):
        (rule_a, settings_a), (rule_b, settings_b) = _canonical(ours, a), _canonical(theirs, b)
        if not all(setup.builtin or setup.rule == "SGD" for setup in (ours, theirs)):
            # Only an experiment can tell whether a rule of the script's own equals another.
            if rule_a != rule_b or "hand-written" in (rule_a, rule_b):
                continue
        keys = [key for key in settings_a | settings_b if not _close(settings_a.get(key), settings_b.get(key))]
        if rule_a == rule_b and not keys:
            continue
        scheduled = rule_a == rule_b and set(keys) <= {"momentum", "betas"} and _cycles(pair, keys)
        if scheduled and rate_step is not None:  # a one-cycle schedule moves these along with the rate
            continue
        if rule_a != rule_b:
            values = ours.rule, theirs.rule
        else:
            first, second = (
                setup.rule
                + " with "
                + ", ".join(
                    f"{key}={settings.get(key, 0)}" for key in keys if key != "decoupled_weight_decay" or len(keys) == 1
                )
                for setup, settings in ((ours, settings_a), (theirs, settings_b))
            )
            values = first, second
        yield Candidate(
            "optimizer", step, f"B updates by {values[1]}, and A by {values[0]}.", both(ours.site, theirs.site), values
        )
        return


def learning_rate(pair: Pair) -> Iterator[Candidate]:
    for step, ours, theirs, a, b in _groups(pair):
        if a.lr is not None and b.lr is not None and _rates_differ(ours, theirs, a, b):
            follows_from: frozenset[Kind] = frozenset()
            if step > 1 and ours.plateau and ours.plateau == theirs.plateau:
                follows_from = _ANY
            elif step > 1 and pair.one_goes_on and _same_schedule_stretched(pair):
                follows_from = _PASS_LENGTH
            message = f"At update {step:,} the learning rate is {b.lr:.6g} in B and {a.lr:.6g} in A."
            message += " Until then they agree." if step > 1 else ""
            sites = both(ours.schedule_site or ours.site, theirs.schedule_site or theirs.site)
            factor = b.lr / a.lr if a.lr and ours.rule == theirs.rule == "SGD" else None
            yield Candidate("learning_rate", step, message, sites, (a.lr, b.lr), follows_from, factor)
            return


def optimizer_state(pair: Pair) -> Iterator[Candidate]:
    restarts = [[k for k, step in enumerate(trace.steps, start=1) if step.restarted] for trace in (pair.a, pair.b)]
    if pair.one_goes_on and restarts[0] and restarts[1]:  # both restart, say for each epoch, and epochs differ
        return
    if steps := [
        step
        for step in set(restarts[0]) ^ set(restarts[1])
        if step <= pair.common or not any(restarts[0]) or not any(restarts[1])
    ]:
        step = min(steps)
        name, trace = pair.sides[step in restarts[1]]
        message = f"At update {step:,}, {name}'s {trace.setup(step).rule} starts afresh, without the averages that it had built up."
        values = ("lost", "kept") if name == "A" else ("kept", "lost")
        yield Candidate("optimizer_state", step, message, [(name, trace.setup(step).site)], values)


def _groups(pair: Pair) -> Iterator[tuple[int, Setup, Setup, Group, Group]]:
    """Yield each two groups that hold the same weight, at the first step where they meet."""
    seen = set()
    for step, a, b in pair.steps():
        if (a.setup, b.setup) not in seen:
            seen.add((a.setup, b.setup))
            ours, theirs = pair.a.setup(step), pair.b.setup(step)
            for first in ours.groups:
                partners = {pair.partners.get(number) for number in first.weights}
                for second in theirs.groups:
                    lone = not pair.same_shapes and len(ours.groups) == len(theirs.groups) == 1 and step == 1
                    if first.weights and second.weights and (lone or not partners.isdisjoint(second.weights)):
                        yield step, ours, theirs, first, second


def _canonical(setup: Setup, group: Group) -> tuple[str, dict[str, Any]]:
    settings = {key: value for key, value in group.settings.items() if value not in _NEUTRAL}
    if "weight_decay" not in settings:
        settings.pop("decoupled_weight_decay", None)
    if setup.rule == "SGD" and "momentum" not in settings:
        settings.pop("dampening", None)
    return "Adam" if setup.rule == "AdamW" else setup.rule, settings


def _rates_differ(ours: Setup, theirs: Setup, a: Group, b: Group) -> bool:
    tolerance = max(1e-6, ours.precision + theirs.precision)
    return a.lr is not None and b.lr is not None and not math.isclose(a.lr, b.lr, rel_tol=tolerance, abs_tol=1e-15)


def _close(first: Any, second: Any) -> bool:
    if isinstance(first, list) and isinstance(second, list):
        return len(first) == len(second) and all(map(_close, first, second))
    numbers = isinstance(first, int | float) and isinstance(second, int | float)
    return math.isclose(first, second, rel_tol=1e-7) if numbers else bool(first == second)


def _cycles(pair: Pair, keys: list[str]) -> bool:
    return any(
        len({repr(s.groups[0].settings.get(key)) for s in trace.setups}) > 1
        for key in keys
        for trace in (pair.a, pair.b)
    )


def _same_schedule_stretched(pair: Pair) -> bool:
    """A schedule by epoch, or over the whole run, keeps its course when an epoch has more updates."""
    ours, theirs = (
        [trace.setup(k).groups[0].lr or 0 for k in range(1, len(trace.steps) + 1)] for trace in (pair.a, pair.b)
    )
    levels = [[rate for rate, _ in groupby(rates)] for rates in (ours, theirs)]
    if len(levels[0]) == len(levels[1]) and np.allclose(*levels, rtol=1e-4):
        return True
    progress = np.linspace(0, 1, 50)
    curves = [np.interp(progress, np.linspace(0, 1, len(rates)), rates) for rates in (ours, theirs)]
    return min(map(len, levels)) > 2 and float(np.abs(curves[0] - curves[1]).mean()) < 0.05 * max(ours)
