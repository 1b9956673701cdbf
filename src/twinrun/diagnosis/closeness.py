"""Step by step, do the runs compute the same gradient and make the same update, but for rounding?

The limits never widen as the runs drift apart. Drift that outgrows them is for `lockstep.py` to settle.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from twinrun.diagnosis import tolerances
from twinrun.diagnosis.pair import Pair
from twinrun.diagnosis.tolerances import Precision
from twinrun.recording.records import Moments

_MEMORY = 0.9  # a size is the largest of late, as one step's may be near zero by chance
Stage = Literal["loss", "gradient", "update"]


@dataclass(frozen=True)
class Breach:
    step: int
    stage: Stage  # the first that differs
    gap: float  # as a share of its size


def breaches(pair: Pair, rescaled: bool = False) -> Iterator[Breach]:
    """`rescaled`: the gradients differ in a way that the update rules undo, so only the updates count."""
    return _in_moments(pair, rescaled) if pair.has_moments else _in_losses(pair)


def _in_moments(pair: Pair, rescaled: bool) -> Iterator[Breach]:
    largest = descent = growth = loss = 0.0
    last: tuple[Moments, Moments] | None = None
    losses_comparable = _losses_comparable(pair)
    for step, first, second in pair.steps():
        a, b, precision = first.moments, second.moments, pair.precision(step)
        if a is None or b is None or (first.skipped and second.skipped):
            continue
        if not all(map(math.isfinite, (*a, *b))):
            if all(map(math.isfinite, a)) or all(map(math.isfinite, b)):
                yield Breach(step, "gradient", math.inf)
            continue
        # Where one run edits and the other's rule does the same, only the sum of both shows it.
        starts = (a.before, b.before) if not rescaled else (last[0].after, last[1].after) if last else (a.before,) * 2
        grown = a.after - starts[0], b.after - starts[1]
        size, weights, last = math.sqrt(max(a.gradient, b.gradient)), math.sqrt(a.before), (a, b)
        largest, loss = max(largest, size), max(_MEMORY * loss, abs(first.loss or 0))
        descent, growth = max(_MEMORY * descent, abs(a.descent)), max(_MEMORY * growth, abs(grown[0]))
        share = precision.step + precision.floor * largest / (size or largest or 1)

        gradient_gap = max(
            abs(math.sqrt(a.gradient) - math.sqrt(b.gradient)), abs(a.alignment - b.alignment) / (weights or 1)
        )
        descent_gap, growth_gap = abs(a.descent - b.descent), abs(grown[0] - grown[1])
        known_rules = pair.a.config(step).builtin and pair.b.config(step).builtin and not rescaled
        if step < (pair.divergence_step or 0):
            continue
        if not rescaled and gradient_gap > share * size:
            loss_gap = abs((first.loss or 0) - (second.loss or 0)) / (loss or 1)
            same_loss = not losses_comparable or loss_gap <= share
            yield Breach(step, "gradient", gradient_gap / size) if same_loss else Breach(step, "loss", loss_gap)
        elif not rescaled and descent_gap > 3 * share * descent + precision.stored * weights * size:
            yield Breach(step, "update", descent_gap / (descent or 1))
        elif not known_rules and growth_gap > _growth_limit(precision, share, growth, a):
            yield Breach(step, "update", growth_gap / (growth or 1))


def _growth_limit(precision: Precision, share: float, growth: float, moments: Moments) -> float:
    """Adam blows up a gradient that is all rounding error, such as a bias's before a normalisation. That shows in the
    weights' growth and not in the descent, so torch's own rules are judged by their settings and their descent."""
    return 10 * share * growth + precision.stored * moments.before


def _in_losses(pair: Pair) -> Iterator[Breach]:
    """A trace of format 1 holds nothing else to go by."""
    widest, scale, comparable = 0.0, 0.0, _losses_comparable(pair)
    for step, a, b in pair.steps():
        if comparable and a.loss is not None and b.loss is not None:
            scale, precision = max(abs(a.loss), _MEMORY * scale), pair.precision(step)
            gap = abs(a.loss - b.loss) / (scale or 1)
            if gap > max(precision.step, tolerances.LEAP * widest) or math.isnan(a.loss) != math.isnan(b.loss):
                yield Breach(step, "loss", gap)
            widest = max(widest, gap)


def _losses_comparable(pair: Pair) -> bool:
    """Not so if one run adds a constant to its loss, or scales it."""
    a, b = pair.a.steps[0].loss, pair.b.steps[0].loss
    return a is not None and b is not None and math.isclose(a, b, rel_tol=10 * pair.precision(1).step)


def is_sudden(pair: Pair) -> bool:
    """Whether the weights part at a step that both runs compute as they did earlier ones, which agreed in each bit.

    Rounding needs some other order of operations to come from. Here there is none to be seen.
    """
    step = pair.divergence_step or 0
    if step <= 3 or not pair.has_moments:
        return False
    for _, a, b in list(pair.steps())[: step - 1]:
        if a.moments != b.moments or a.loss != b.loss:
            return False
    a, b = pair.a.steps[step - 1], pair.b.steps[step - 1]
    configs = pair.a.config(step), pair.b.config(step)
    rules = [(config.builtin, config.implementation, [group.lr for group in config.groups]) for config in configs]
    if pair.a.rows(a).tobytes() != pair.b.rows(b).tobytes() or rules[0] != rules[1] or (a.edit and b.edit):
        return False
    # Two ways of clipping differ only once they bite.
    clipped = all(s.gradient and not math.isclose(*s.gradient[:2], rel_tol=tolerances.SETTING) for s in (a, b))
    routines = [[(s.program, s.rows, s.passes) for s in trace.steps[:step]] for trace in (pair.a, pair.b)]
    texts = {program.text for trace in (pair.a, pair.b) if (program := trace.program(step))}
    return not clipped and len(texts) == 1 and all(own[-1] in own[:-1] for own in routines)
