"""Run the checks, and keep the root causes: not what changes nothing, and not what follows from another."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

from twinrun.diagnosis.causes import (
    batches,
    evaluation,
    function,
    gradients,
    length,
    model,
    modes,
    randomness,
    residual,
    updates,
    values,
)
from twinrun.diagnosis.findings import KINDS, Candidate, Kind, Verdict
from twinrun.diagnosis.pair import Pair, gap

# These run when the weights part.
CHECKS: tuple[Callable[[Pair], Iterator[Candidate]], ...] = (
    model.initial_weights,
    batches.batch_size,
    batches.rows,
    values.labels,
    randomness.noise,
    model.dtype,
    modes.in_training,
    model.target_shape,
    function.function,
    gradients.stale_gradients,
    gradients.gradient_transform,
    updates.optimized_parameters,
    updates.optimizer,
    updates.learning_rate,
    updates.optimizer_state,
)
_OF_DATA: set[Kind] = {"batch_size", "batch_order", "data_split", "dropped_samples", "input_values", "label_alignment"}
_OF_STEP_SIZE: set[Kind] = {"loss_function", "gradient_transform", "optimizer", "learning_rate"}
_DELAY = 2  # a setting such as momentum tells only a step or two after it first differs


def judge(pair: Pair) -> tuple[Verdict, list[Candidate]]:
    found = list(modes.stray_passes(pair))
    if pair.divergence_step is None:
        found = found or list(modes.running_statistics(pair))
    else:
        found += _why_weights_part(pair, max(pair.divergence_step, 1), found)
    found += length.step_count(pair)
    if not found:
        found += evaluation.evaluation(pair, evaluation.ROUNDING if pair.divergence_step is None else _drift(pair))
    if found:
        return "different", sorted(_roots(found), key=lambda candidate: _rank(pair, candidate))
    return "identical" if pair.divergence_step is None and not evaluation.differs_by_rounding(pair) else "rounding", []


def _why_weights_part(pair: Pair, divergence_step: int, strays: list[Candidate]) -> list[Candidate]:
    found = [candidate for check in CHECKS for candidate in check(pair) if not _refuted(pair, candidate)]
    if misplaced := gradients.other_batches(pair):  # the other checks then saw rows that are not the batch's
        found = [misplaced, *(c for c in found if c.kind not in _OF_DATA | {"loss_function"})]
    cancelling = _cancelling(pair, found)
    found = [candidate for candidate in found if candidate not in cancelling]

    # What differed long before the weights did changes nothing, unless nothing else explains their divergence_step.
    if any(c.moves_weights and divergence_step - _DELAY <= c.step <= divergence_step for c in found):
        found = [c for c in found if not c.moves_weights or c.step >= divergence_step - _DELAY]
    if divergence_step > 1:
        found = [replace(c, step=divergence_step) if c.moves_weights and c.step < divergence_step else c for c in found]

    explained = min((c.step for c in found if c.moves_weights), default=math.inf)
    suspects = (residual.examine(pair, k, bool(cancelling)) for k in residual.suspect_steps(pair) if k < explained)
    if rest := next(filter(None, suspects), None):
        # A stray pass moves no weight itself, but what it changed may be used in training later.
        found.append(replace(rest, follows_from=frozenset({"train_eval_mode"})) if strays else rest)
    return found


def _refuted(pair: Pair, candidate: Candidate) -> bool:
    """Other data that gives the same gradient is the same data: scaled within the model, say, or padded."""
    tensors = pair.tensors(candidate.step, "gradient") if candidate.kind in _OF_DATA else None
    return bool(tensors and tensors[0][0].any() and gap(*tensors[0]) < 3e-6)


def _cancelling(pair: Pair, found: list[Candidate]) -> list[Candidate]:
    """A summed loss with a smaller rate is the same mathematics, as is weight decay written into the loss."""
    factors = {c.kind: c.factor for c in reversed(found) if c.factor}
    if len(factors) > 1 and math.isclose(math.prod(factors.values()), 1, rel_tol=1e-3):
        return [c for c in found if c.factor and math.isclose(c.factor, factors[c.kind], rel_tol=1e-3)]
    at_start = {c.kind for c in found if c.step == 1 and c.kind in _OF_STEP_SIZE}
    if len(at_start) > 1 and all(residual.same_update(pair, step) for step in range(1, min(3, pair.common) + 1)):
        return [candidate for candidate in found if candidate.kind in at_start]
    return []


def _drift(pair: Pair) -> float:
    """How far apart rounding may have put the scores, judging by the last losses."""
    ratios = [b.loss / a.loss for _, a, b in pair.steps() if a.loss and b.loss]
    return max([2e-2, *(100 * abs(ratio / ratios[0] - 1) for ratio in ratios[-5:])])


def _roots(found: list[Candidate]) -> list[Candidate]:
    """Return the earliest of each kind, of those that follow from no other."""

    def is_consequence(candidate: Candidate) -> bool:
        return any(c.kind in candidate.follows_from and c.step <= candidate.step for c in found if c is not candidate)

    roots = [candidate for candidate in found if not is_consequence(candidate)] or found[:1]
    return list({c.kind: c for c in sorted(roots, key=lambda c: c.step)[::-1]}.values())


def _rank(pair: Pair, candidate: Candidate) -> float:
    """Twice the updates or more outweigh all but broken labels."""
    few, many = sorted((len(pair.a.steps), len(pair.b.steps)))
    doubled = candidate.kind == "step_count" and many >= 2 * few
    return KINDS.index("target_shape") + 0.5 if doubled else KINDS.index(candidate.kind)
