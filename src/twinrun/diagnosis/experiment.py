"""Give B's recorded program A's weights and A's rows, and see what it computes."""

import math
from dataclasses import dataclass, replace

import numpy as np

from twinrun.diagnosis import tolerances
from twinrun.diagnosis.operations import differ_in_a_constant
from twinrun.diagnosis.pair import Pair, factor_between, gap, is_transposed
from twinrun.diagnosis.replay import Array, Replayed
from twinrun.diagnosis.replayable import ReplayableStep


@dataclass(frozen=True)
class Outcome:
    """What differs when both programs get the same operands. None where the experiment could not tell."""

    layers: bool | None
    outputs: bool | None
    gradients: bool | None
    loss_function: bool | None  # given the same output
    factor: float | None  # B's gradient against A's, if it is a multiple
    losses: tuple[float, float]
    output_gap: float


def experiment(
    pair: Pair, a: ReplayableStep, b: ReplayableStep, same_examples: bool, same_inputs: bool
) -> Outcome | None:
    """Try each fair way to share the operands. The programs differ only if they do under all of them."""
    a, b = _share_weights(pair, a, b)
    trials: list[tuple[ReplayableStep | None, ReplayableStep | None]] = [(a, b)] if same_examples else []
    trials += [(a, b.with_batch_of(a, same_examples)), (a.with_batch_of(b, same_examples), b)]
    if same_examples and not same_inputs:  # what comes with each row, such as a return, may differ along with it
        trials.append((a, b.with_batch_of(a, False)))
    outcomes = [outcome for x, y in trials if x and y and (outcome := _compare(pair, x, y))]
    if a.rows != b.rows and (few := math.gcd(a.rows, b.rows)):
        # A batch size may be fixed within the program, as in sum() / len(x). Then repeat a few rows to fill each.
        x, y = a.with_batch_of(a, False, few), b.with_batch_of(a, False, few)
        if x and y and (outcome := _compare(pair, x, y)):
            both_sum = not outcomes and math.isclose(outcome.factor or 0, b.rows / a.rows, rel_tol=tolerances.ESTIMATE)
            outcomes += [] if both_sum else [outcome]
    if agreeing := next((outcome for outcome in outcomes if outcome.gradients is False), None):
        return agreeing
    return min(outcomes, key=lambda o: (bool(o.layers), bool(o.loss_function), o.gradients is None), default=None)


def _compare(pair: Pair, a: ReplayableStep, b: ReplayableStep) -> Outcome | None:
    ours, theirs = a.run(), b.run()
    if ours is None or theirs is None:
        return None
    same = tolerances.EXACT_REPLAY if differ_in_a_constant(a.values, b.values) else tolerances.REPLAY
    loss_function, losses = _compare_losses(a, b, ours, same) or (None, (ours.loss, theirs.loss))
    if not pair.same_shapes:
        return Outcome(None, None, None, loss_function, None, losses, math.nan)
    layers = _distance(ours.values.get(a.last_layer), theirs.values.get(b.last_layer))
    outputs = _distance(ours.values.get(a.output), theirs.values.get(b.output))

    # Only weights that both update: what one leaves out is a cause of its own.
    updated = (
        pair.a.updated(a.snapshot.step) & ours.gradients.keys(),
        pair.b.updated(b.snapshot.step) & theirs.gradients.keys(),
    )
    shared = [(n, m) for n, m in pair.partners.items() if n in updated[0] and m in updated[1]]
    gradients = factor = None
    if shared:
        first = np.concatenate([_as_in(b, m, a, n, ours.gradients[n]) for n, m in shared], axis=None)
        second = np.concatenate([theirs.gradients[m] for _, m in shared], axis=None)
        gradients, factor = gap(first, second) > same, factor_between(first, second, tolerances.REPLAY)
    differ = [None if math.isnan(distance) else distance > same for distance in (layers, outputs)]
    return Outcome(differ[0], differ[1], gradients, loss_function, factor, losses, outputs)


def _compare_losses(
    a: ReplayableStep, b: ReplayableStep, ours: Replayed, same: float
) -> tuple[bool, tuple[float, float]] | None:
    """Feed both losses A's output. They agree if they do so from either the output or the last layer on."""
    found = None
    if len(a.snapshot.losses) == len(b.snapshot.losses) == 1:
        for cut_a, cut_b in ((a.last_layer, b.last_layer), (a.output, b.output)):
            if (output := ours.values.get(cut_a)) is not None:
                x, y = a.run((cut_a, output)), b.run((cut_b, output))
                if x and y and x.injected_gradient is not None and y.injected_gradient is not None:
                    found = gap(x.injected_gradient, y.injected_gradient) > same, (x.loss, y.loss)
                    if not found[0]:
                        break
    return found


def _distance(ours: Array | None, theirs: Array | None) -> float:
    if ours is None or theirs is None:
        return math.nan
    count = min(ours.size, theirs.size)  # with several passes, or repeated rows, the last rows correspond
    in_another_layout = gap(np.sort(ours, axis=None), np.sort(theirs, axis=None))
    return min(gap(ours.ravel()[-count:], theirs.ravel()[-count:]), in_another_layout)


def _share_weights(pair: Pair, a: ReplayableStep, b: ReplayableStep) -> tuple[ReplayableStep, ReplayableStep]:
    ours, theirs = dict(a.arrays), dict(b.arrays)
    random = np.random.default_rng(0)
    for n, m in pair.partners.items() if pair.same_shapes else ():
        if f"before{n}" in ours and f"before{m}" in theirs:
            values = ours[f"before{n}"]
            if not np.ptp(values):  # a layer that starts at zero would hide all that comes before it
                values = ours[f"before{n}"] = values + 0.05 * random.standard_normal(values.shape)
            theirs[f"before{m}"] = _as_in(b, m, a, n, values)
    return replace(a, arrays=ours), replace(b, arrays=theirs)


def _as_in(b: ReplayableStep, m: int, a: ReplayableStep, n: int, values: Array) -> Array:
    """Lay out values for A's weight `n` as B's weight `m` is."""
    own = b.arrays[f"before{m}"]
    return (values.T if is_transposed(a.arrays[f"before{n}"], own) else values).reshape(own.shape)
