"""Run the checks on a pair of traces. An all-clear needs proof: that every bit agrees, or that every step is close."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import groupby

from twinrun.diagnosis import facts, tolerances
from twinrun.diagnosis.causes import (
    batches,
    edits,
    evaluation,
    function,
    gradients,
    length,
    model,
    modes,
    randomness,
    residual,
    rollouts,
    updates,
    values,
)
from twinrun.diagnosis.closeness import Breach, breaches, is_sudden
from twinrun.diagnosis.facts import Agreement, Aspect, Fact
from twinrun.diagnosis.findings import Kind, Verdict
from twinrun.diagnosis.pair import Pair, gap
from twinrun.diagnosis.roots import ROWS, ranked, roots
from twinrun.recording.records import WEIGHTS

# These hold whatever the weights are, so they also see past the step at which the runs part.
CHECKS: tuple[Callable[[Pair], Iterator[Fact | Agreement]], ...] = (
    model.same_start,
    model.initial_weights,
    edits.replaced_weights,
    batches.batch_size,
    batches.rows,
    batches.same_rows,
    values.labels,
    randomness.noise,
    randomness.compiled_noise,
    randomness.recomputed_noise,
    model.dtype,
    model.skipped_updates,
    modes.in_training,
    modes.normalised_rows,
    model.target_shape,
    gradients.stale_gradients,
    gradients.misplaced_clearing,
    gradients.gradient_transform,
    length.repeated_update,
    length.other_turns,
    updates.optimized_parameters,
    updates.optimizer,
    updates.learning_rate,
    updates.optimizer_state,
    updates.same_rules,
    updates.replica_sync,
)
# These look at what is made of the weights, up to the step at which those part by more than rounding.
CHECKS_OF_STATE: tuple[Callable[[Pair, int], Iterator[Fact]], ...] = (
    edits.weight_edits,
    edits.copies,
    modes.running_statistics,
)
_AGAINST: dict[Aspect, set[Kind]] = {
    "initial weights": {"initial_weights"},
    "rows": {"data_split", "dropped_samples", "input_values", "label_alignment"},
    "model": {"architecture", "train_eval_mode", "dtype"},
    "loss": {"loss_function", "target_shape"},
    "optimizer": {"optimizer", "learning_rate", "optimizer_state", "optimized_parameters"},
}
_OF_STEP_SIZE: set[Kind] = {"loss_function", "gradient_transform", "optimizer", "learning_rate", "weight_edit"}
_DELAY = 2  # a setting such as momentum tells only a step or two after it first differs


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    causes: list[Fact]
    same: list[Aspect]
    breach: int | None = None  # the first step that differs by more than rounding
    explained: bool = True  # whether a check accounts for it
    rescaled: bool = False  # the runs differ in ways that cancel


def judge(pair: Pair, repeatable: bool = True) -> Judgement:
    found: list[Fact | Agreement] = []
    breach, rescaled, explained = None, False, True
    if pair.divergence_step is not None:
        breach = _first_breach(pair, False)
        found = [finding for check in CHECKS for finding in check(pair)]
        found += function.function(pair, _until(pair, breach))
    differences = [_as_experience(pair, f) for f in found if isinstance(f, Fact) and not _refuted(pair, f)]
    differences += [fact for check in CHECKS_OF_STATE for fact in check(pair, _until(pair, breach))]
    if cancelling := _cancelling(pair, differences):
        breach, rescaled = _first_breach(pair, True), True
        differences = [fact for fact in differences if not any(fact is other for other in cancelling)]
        differences += [fact for check in CHECKS_OF_STATE[1:] for fact in check(pair, _until(pair, breach))]
    differences = [*_in_effect(pair, differences), *modes.train_mode_evaluations(pair)]

    first_cause = min((fact.step for fact in differences if fact.moves_weights), default=math.inf)
    if breach and breach.step < first_cause:
        explained = False
        differences.append(residual.explain(pair, breach, _is_gradual(pair, breach)))
    elif not differences and repeatable and not pair.in_lockstep and is_sudden(pair):
        explained, breach = False, Breach(pair.divergence_step or 0, "update", 0.0)
        differences.append(replace(residual.explain(pair, breach, True), stage="sudden", gradual=False))  # type: ignore[call-arg]
    differences += [*length.step_count(pair), *_unseen(pair)]
    if all(isinstance(fact, facts.FinalEdit | facts.OtherCopies | facts.OtherUnusedTensors) for fact in differences):
        # Scores are compared only where training agrees. They say more than weights that differ after it.
        scores = [] if breach or any(fact.moves_weights for fact in differences) else list(evaluation.evaluation(pair))
        differences = scores or differences

    kinds = {fact.kind for fact in differences}
    shown = {finding.aspect for finding in found if isinstance(finding, Agreement)}
    same = [aspect for aspect, against in _AGAINST.items() if aspect in shown and not against & kinds and explained]
    if differences:
        step = breach.step if breach else None
        return Judgement("different", ranked(roots(differences)), same, step, explained, rescaled)
    rounded = (
        pair.divergence_step is not None
        or evaluation.differs_by_rounding(pair)
        or edits.copies_differ_by_rounding(pair)
    )
    return Judgement("rounding" if rounded else "identical", [], same, rescaled=rescaled)


def _until(pair: Pair, breach: Breach | None) -> int:
    return breach.step if breach else pair.common + 1


def _first_breach(pair: Pair, rescaled: bool) -> Breach | None:
    step = max(pair.divergence_step or 0, 1)
    if not pair.same_start and not pair.same_shapes:
        return Breach(1, "loss", math.inf)
    in_sums = next(
        _beyond_kinks(pair, list(breaches(pair, rescaled))) if pair.in_lockstep else breaches(pair, rescaled), None
    )
    steps = [step] if pair.has_moments else range(step, max(step, min(3, pair.common)) + 1)
    in_values = next(filter(None, (residual.breach_in_snapshots(pair, k, rescaled) for k in steps)), None)
    return min(filter(None, (in_values, in_sums)), key=lambda breach: breach.step, default=None)


def _beyond_kinks(pair: Pair, found: list[Breach]) -> Iterator[Breach]:
    """Now and then, rounding tips a ReLU the other way: the loss agrees and the gradient does not. In lockstep, that
    ends at the next checkpoint. Leave out such stretches, as long as they are rare and nothing else marks them."""
    ends = sorted({checkpoint.step for trace in (pair.a, pair.b) for checkpoint in trace.checkpoints})
    starts = [next(group) for _, group in groupby(found, key=lambda breach: sum(end < breach.step for end in ends))]
    for breach in starts:
        if len(starts) > 1 + len(ends) // 20 or not _is_kink(pair, breach):
            yield breach


def _is_kink(pair: Pair, breach: Breach) -> bool:
    step = breach.step
    for trace in (pair.a, pair.b):
        program, record = trace.program(step), trace.steps[step - 1]
        is_new = not any(earlier.program == record.program for earlier in trace.steps[: step - 1])
        is_touched = record.gradient and not any(earlier.gradient for earlier in trace.steps[: step - 1])
        hooked = any(trace.snapshots[k].load()[0].hooked is not None for k in trace.snapshot_steps()[-1:])
        if not program or not program.has_kinks or is_new or is_touched or hooked:
            return False
    return breach.stage == "gradient" and breach.gap < 0.5


def _is_gradual(pair: Pair, breach: Breach) -> bool:
    """Whether rounding had parted the weights earlier, so that this breach may be its doing."""
    return not pair.in_lockstep and breach.step > max(pair.divergence_step or 0, 1) + _DELAY


def _refuted(pair: Pair, fact: Fact) -> bool:
    """Other data or handling that gives the same gradient is the same: data scaled within the model, say, or padded."""
    if not isinstance(fact, (*ROWS, facts.OtherTransform)) or not (tensors := pair.tensors(fact.step, "gradient")):
        return False
    # Ranks that average by hand alter their gradients, and so get the gradient of one process.
    applies = not isinstance(fact, facts.OtherTransform) or pair.a.ranks > 1 or pair.b.ranks > 1
    return applies and bool(tensors[0][0].any()) and gap(*tensors[0]) < tolerances.REPLAY


def _as_experience(pair: Pair, fact: Fact) -> Fact:
    is_late = pair.divergence_step is not None and fact.step > max(pair.divergence_step, 1)
    if is_late and isinstance(fact, (*ROWS, facts.ShiftedDraws)) and rollouts.gathers_its_own_data(pair):
        return facts.OtherExperience(step=fact.step, places=fact.places)
    return fact


def _cancelling(pair: Pair, found: list[Fact]) -> list[Fact]:
    """A summed loss with a smaller rate is the same mathematics, as is weight decay written into the loss."""
    factors = {fact.kind: fact.factor for fact in reversed(found) if fact.factor}
    if len(factors) > 1 and math.isclose(math.prod(factors.values()), 1, rel_tol=pair.precision(1).step):
        return [f for f in found if f.factor and math.isclose(f.factor, factors[f.kind], rel_tol=tolerances.ESTIMATE)]
    at_start = {fact.kind for fact in found if fact.step == 1 and fact.kind in _OF_STEP_SIZE}
    at_start |= {fact.kind for fact in found if fact.step == 2 and isinstance(fact, facts.WeightEdit)}
    if len(at_start) > 1 and all(residual.same_update(pair, step) for step in range(1, min(3, pair.common) + 1)):
        return [fact for fact in found if fact.kind in at_start]
    return []


def _in_effect(pair: Pair, found: list[Fact]) -> list[Fact]:
    """What differed long before the weights did changes nothing, unless nothing else explains their parting."""
    parting = pair.divergence_step
    if not parting or parting == 1:
        return found
    if any(fact.moves_weights and parting - _DELAY <= fact.step <= parting for fact in found):
        found = [
            f for f in found if not f.moves_weights or f.step >= parting - _DELAY or isinstance(f, facts.OtherCopies)
        ]
    early = [f for f in found if f.moves_weights and f.step < parting and not isinstance(f, facts.OtherCopies)]
    return [replace(fact, step=parting) if fact in early else fact for fact in found]


def _unseen(pair: Pair) -> Iterator[Fact]:
    for name, trace in pair.sides:
        for unseen in trace.unseen:
            if unseen.what == WEIGHTS:
                yield facts.Unexplained(step=unseen.step, places=[(name, unseen.location)], side=name, stage="unseen")
