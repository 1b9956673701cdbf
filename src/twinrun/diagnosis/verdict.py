"""Judge two traces by their records. An all-clear needs proof: that every bit agrees, or that every step is close."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from twinrun.diagnosis import tolerances
from twinrun.diagnosis.by_value.explain import Comparison
from twinrun.diagnosis.by_value.matching import gap
from twinrun.diagnosis.by_value.snapshots import coarse_tape
from twinrun.diagnosis.checks import data, edits, gradients, length, modes, randomness, scores, updates
from twinrun.diagnosis.closeness import first_mismatch, is_sudden, same_update
from twinrun.diagnosis.facts import DATA, Fact, Places, both, causes_among
from twinrun.diagnosis.findings import Kind, Verdict
from twinrun.diagnosis.pair import Pair, StepMismatch
from twinrun.diagnosis.untaped.edits import unlike_edits
from twinrun.diagnosis.untaped.gradients import gradient_transform, reduction
from twinrun.diagnosis.untaped.inputs import other_inputs, other_targets
from twinrun.diagnosis.untaped.weights import dtype, initial_weights
from twinrun.diagnosis.untrained import judge_results
from twinrun.recording.records import WEIGHTS

# These hold whatever the weights are, so they also see past the step at which the runs part.
CHECKS: tuple[Callable[[Pair], Iterator[Fact]], ...] = (
    edits.replaced_weights,
    data.batch_size,
    data.rows,
    data.labels,
    randomness.compiled_noise,
    randomness.recomputed_noise,
    randomness.noise,
    updates.skipped_updates,
    modes.in_training,
    modes.normalised_rows,
    modes.target_shape,
    gradients.stale_gradients,
    length.other_schedule_of_updates,
    updates.optimized_parameters,
    updates.optimizer,
    updates.learning_rate,
    updates.optimizer_state,
    updates.replica_sync,
)
# These stand in for the tapes, where there are none.
WITHOUT_TAPES: tuple[Callable[[Pair], Iterator[Fact]], ...] = (
    initial_weights,
    dtype,
    other_inputs,
    other_targets,
    gradient_transform,
    reduction,
)
# These look at what is made of the weights, up to the step at which those part by more than rounding.
CHECKS_OF_STATE: tuple[Callable[[Pair, int], Iterator[Fact]], ...] = (
    edits.weight_edits,
    edits.copies,
    modes.running_statistics,
)
_OF_STEP_SIZE: set[Kind] = {"gradient_transform", "optimizer", "learning_rate", "weight_edit"}
_DELAY = 2  # a setting such as momentum tells only a step or two after it first differs


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    facts: list[Fact]
    mismatch: StepMismatch | None = None
    explained: bool = True  # whether a record accounts for the mismatch
    rescaled: bool = False  # the runs differ in ways that cancel
    same: list[str] = field(default_factory=list)  # the parts of the program that the values have shown to agree

    @property
    def causes(self) -> list[Fact]:
        return causes_among(self.facts)


def judge(pair: Pair, repeatable: bool = True) -> Judgement:
    if not pair.common:
        return Judgement(*judge_results(pair))
    found, mismatch, rescaled, explained = list[Fact](), None, False, True
    if pair.divergence_step is not None:
        mismatch, found = first_mismatch(pair), _recorded_differences(pair)
    found += [fact for check in CHECKS_OF_STATE for fact in check(pair, _until(pair, mismatch))]
    if not pair.has_tapes:
        found += unlike_edits(pair, _until(pair, mismatch))
    if cancelling := _cancelling(pair, found):
        mismatch, rescaled = first_mismatch(pair, rescaled=True), True
        found = [fact for fact in found if fact.kind not in cancelling]
        found += [fact for check in CHECKS_OF_STATE[1:] for fact in check(pair, _until(pair, mismatch))]
    found = [*_in_effect(pair, found), *modes.train_mode_evaluations(pair)]

    first_cause = min((fact.step for fact in found if fact.moves_weights), default=math.inf)
    if mismatch and mismatch.step < first_cause:
        explained, found = False, [*found, _unexplained(pair, mismatch)]
    elif pair.divergence_step is not None and not found and (small := _as_small_as_rounding(pair, repeatable)):
        explained, mismatch, found = False, StepMismatch(small.step, "update", 0.0), [small]
    found += [*length.step_count(pair), *_unseen(pair)]
    if not mismatch and all(
        fact.kind in ("weight_edit", "initial_weights") and not fact.moves_weights for fact in found
    ):
        # Scores are compared only where training agrees. They say more than weights that differ after it.
        found = list(scores.evaluation(pair)) or found
    if found:
        return Judgement("different", found, mismatch, explained, rescaled)
    rounded = (
        pair.divergence_step is not None
        or bool(pair.shown.in_scores)
        or scores.differs_by_rounding(pair)
        or edits.copies_differ_by_rounding(pair)
    )
    return Judgement("rounding" if rounded else "identical", [], rescaled=rescaled)


def coarse_comparison(pair: Pair, step: int) -> Comparison | None:
    """Compare a step as far as the traces themselves have kept it."""
    a, b = coarse_tape(pair.a, step), coarse_tape(pair.b, step)
    return Comparison.of(a, b, step, of_results=False, coarsest=pair.hidden_epsilon) if a and b else None


def _recorded_differences(pair: Pair) -> list[Fact]:
    checks = (*CHECKS, gradients.clipping) if pair.has_tapes else (*WITHOUT_TAPES, *CHECKS)
    found = [fact for check in checks for fact in check(pair) if not _refuted(pair, fact)]
    for fact in gradients.misplaced_clearing(pair):  # it makes an update seem to have other rows
        found = [fact, *(own for own in found if own.kind not in DATA or own.step < fact.step)]
    return found


def _until(pair: Pair, mismatch: StepMismatch | None) -> int:
    return mismatch.step if mismatch else pair.common + 1


def _refuted(pair: Pair, fact: Fact) -> bool:
    """Other data or handling that gives the same gradient is the same: data scaled within the model, say, or padded."""
    if fact.kind in ("label_alignment", "gradient_transform") and max(fact.step, 1) in pair.shown.same:
        return True
    # Ranks that average by hand alter their gradients, and so get the gradient of one process.
    applies = fact.kind in DATA | {"rng_stream"} or (
        fact.kind == "gradient_transform" and max(pair.a.ranks, pair.b.ranks) > 1
    )
    if not applies or not (tensors := pair.tensors(fact.step, "gradient")):
        return False
    return bool(tensors[0][0].any()) and gap(*tensors[0]) < tolerances.SAME_GRADIENT


def _cancelling(pair: Pair, found: list[Fact]) -> set[Kind]:
    """A summed loss with a smaller rate is the same mathematics, as is weight decay written into the loss."""
    kinds = {f.kind for f in found if f.kind in _OF_STEP_SIZE and f.step <= 1 + (f.kind == "weight_edit")}
    gradient = pair.tensors(1, "gradient") if kinds and "gradient_transform" not in kinds else None
    other_gradient = gradient is not None and gap(*gradient[0]) > pair.precision(1).step
    if len(kinds) + other_gradient > 1 and all(same_update(pair, step) for step in range(1, min(3, pair.common) + 1)):
        return kinds
    return set()


def _in_effect(pair: Pair, found: list[Fact]) -> list[Fact]:
    """What differed long before the weights did changes nothing, unless nothing else explains their parting."""
    parting = pair.divergence_step
    if not parting or parting == 1:
        return found
    # A copy of the weights differs as a result of its own, whenever the trained ones part.
    early = [f for f in found if f.moves_weights and f.step < parting and f.kind != "weight_edit"]
    if any(fact.moves_weights and parting - _DELAY <= fact.step <= parting for fact in found):
        found = [fact for fact in found if fact not in early or fact.step >= parting - _DELAY]
    return [replace(fact, step=parting) if fact in early else fact for fact in found]


def _unexplained(pair: Pair, mismatch: StepMismatch) -> Fact:
    """Say what differs first, where no record says why. The walk over the values may yet do better."""
    step, (a, b) = mismatch.step, (trace.steps[mismatch.step - 1].loss for trace in (pair.a, pair.b))
    size = f"by {mismatch.gap:.2g} of their size" if mismatch.gap < 10 else "widely"
    what = {
        "loss": f"the losses differ, {b or 0:.6g} in B and {a or 0:.6g} in A",
        "gradient": f"the gradients differ {size}",
        "update": f"the gradients agree, but the updates differ {size}",
        "kept": "the weights agree, but tensors that both runs keep beside them differ",
    }[mismatch.stage]
    if mismatch.in_shadows and mismatch.stage == "update":
        what = "the gradients agree, but the updates differ"
    lines = []
    for trace in (pair.a, pair.b):
        program, config = trace.program(step), trace.config(step)
        in_pass = program and (program.loss_location if mismatch.stage == "loss" else program.backward_location)
        lines.append(in_pass if in_pass and mismatch.stage in ("loss", "gradient") else config.location)
    by_drift = not (pair.in_lockstep or mismatch.in_shadows) and step > max(pair.divergence_step or 0, 1) + _DELAY
    message = f"At update {step:,} {what}."
    if by_drift:
        message += " Rounding had parted the weights earlier, and may have grown to this."
    if suspects := _custom_backwards(pair, step) if mismatch.stage == "gradient" else []:
        message += f" The gradient goes through a custom backward function of {suspects[0][0]}'s: look there first."
    return Fact("unexplained", step, message, suspects + both(*lines), (a, b), by_drift=by_drift)


def _custom_backwards(pair: Pair, step: int) -> Places:
    programs = [(side, program) for side, trace in reversed(pair.sides) if (program := trace.program(step))]
    return [(side, location) for side, program in programs for location in program.custom_backwards]


def _as_small_as_rounding(pair: Pair, repeatable: bool) -> Fact | None:
    """Every step is close. That is still no rounding if a type or a constant differs, or if nothing does."""
    step = max(pair.divergence_step or 0, 1)
    if step in pair.shown.same:
        return None
    comparison = None if pair.shown.has_shadows else coarse_comparison(pair, step)
    if comparison and (parting := comparison.within_rounding()):
        return comparison.confirm(parting)[0]
    if not repeatable or pair.in_lockstep or not is_sudden(pair):
        return None
    message = (
        f"At update {step:,} the weights part by a little. Both runs had agreed in every bit, and nothing that twinrun "
        "sees is computed in another order there, so rounding is not shown."
    )
    return Fact("unexplained", step, message, both(pair.a.config(step).location, pair.b.config(step).location))


def _unseen(pair: Pair) -> Iterator[Fact]:
    for side, trace in pair.sides:
        for unseen in (unseen for unseen in trace.unseen if unseen.what == WEIGHTS):
            what = f"the weights of {side} could not be read, so nothing shows that the runs agree"
            yield Fact("unexplained", unseen.step, f"At update {unseen.step:,} {what}.", [(side, unseen.location)])
