"""Run the checks, and keep the root causes: not what changes nothing, and not what follows from another."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

from twinrun.diagnosis.causes import data, evaluation, length, model, randomness, residual, updates
from twinrun.diagnosis.findings import KINDS, Candidate, Kind, Verdict
from twinrun.diagnosis.pair import Pair, both, gap

CHECKS: tuple[Callable[[Pair], Iterator[Candidate]], ...] = (
    model.initial_weights,
    data.batch_size,
    data.rows,
    data.labels,
    randomness.noise,
    model.dtype,
    model.modes,
    model.target_shape,
    model.function,
    updates.stale_gradients,
    updates.gradient_transform,
    updates.optimized_parameters,
    updates.optimizer,
    updates.learning_rate,
    updates.optimizer_state,
)
DATA_KINDS: frozenset[Kind] = frozenset(
    {"batch_size", "batch_order", "data_split", "dropped_samples", "input_values", "label_alignment"}
)
_DELAY = 2  # a setting such as momentum tells only a step or two after it first differs


def judge(pair: Pair) -> tuple[Verdict, list[Candidate]]:
    found = [*model.stray_passes(pair), *length.step_count(pair)]
    if pair.parting is None:
        found += _buffers(pair, found)
    else:
        found = _why_weights_part(pair, found)
    if not found:
        found += evaluation.evaluation(pair, 1e-5 if pair.parting is None else _drift(pair))
    if found:
        return "different", sorted(_roots(found), key=lambda candidate: _rank(pair, candidate))
    return "identical" if pair.parting is None and not evaluation.differs_by_rounding(pair) else "rounding", []


def _why_weights_part(pair: Pair, found: list[Candidate]) -> list[Candidate]:
    parting = max(pair.parting or 0, 1)
    found = found + [candidate for check in CHECKS for candidate in check(pair) if not _refuted(pair, candidate)]
    if any(
        c.kind == "stale_gradients" and "clears" in c.message for c in found
    ):  # the rest sees only a part of each batch
        found = [c for c in found if c.kind not in DATA_KINDS | {"loss_function"}]
    found, cancelled = _without_cancelling(pair, found)

    # What differed long before the weights did changes nothing, unless nothing else explains their parting.
    early = [c for c in found if c.moves_weights and c.step < parting - _DELAY]
    if any(c.moves_weights and parting - _DELAY <= c.step <= parting for c in found):
        found = [c for c in found if c not in early]
    explained = min((c.step for c in found if c.moves_weights), default=math.inf)
    for step in residual.suspect_steps(pair):
        if step < explained and (candidate := residual.examine(pair, step, cancelled)):
            found.append(candidate)
            break
    if parting > 1:
        found = [replace(c, step=parting) if c.moves_weights and c.step < parting else c for c in found]
    return found


def _refuted(pair: Pair, candidate: Candidate) -> bool:
    """Other data that gives the same gradient is the same data: scaled within the model, say, or padded."""
    if candidate.kind not in DATA_KINDS:
        return False
    tensors = pair.tensors(candidate.step, "gradient")
    return bool(tensors and tensors[0][0].any() and gap(*tensors[0]) < 3e-6)


def _without_cancelling(pair: Pair, found: list[Candidate]) -> tuple[list[Candidate], bool]:
    """A summed loss with a smaller rate is the same mathematics, as is weight decay written into the loss."""
    scalings = list({c.kind: c for c in reversed(found) if c.factor}.values())
    kinds = {c.kind for c in scalings}
    if len(scalings) > 1 and math.isclose(math.prod(c.factor or 1 for c in scalings), 1, rel_tol=1e-3):
        return [c for c in found if not (c.kind in kinds and c.factor)], True
    at_start = [
        c
        for c in found
        if c.step == 1 and c.kind in ("loss_function", "optimizer", "learning_rate", "gradient_transform")
    ]
    if len(at_start) > 1 and all(residual.same_update(pair, step) for step in range(1, min(3, pair.common) + 1)):
        return [c for c in found if c.kind not in {s.kind for s in at_start}], True
    return found, False


def _buffers(pair: Pair, found: list[Candidate]) -> list[Candidate]:
    """The weights agree throughout. Running statistics may still differ."""
    step = next((step for step, a, b in pair.steps() if a.buffers != b.buffers), None)
    if step is None or any(candidate.kind == "train_eval_mode" for candidate in found):
        return []
    if known := [candidate for candidate in model.modes(pair) if not candidate.moves_weights]:
        return known
    if not (pair.a.steps[step - 1].buffers and pair.b.steps[step - 1].buffers):
        return []  # only one keeps running statistics, which matters only if the scores differ
    programs = pair.a.program(step), pair.b.program(step)
    sites = both(*(program.modes[0].site if program and program.modes else "" for program in programs))
    message = f"The weights agree, but the running statistics of batch normalisation differ after update {step:,}."
    return [
        Candidate(
            "train_eval_mode" if any(s.strays for t in (pair.a, pair.b) for s in t.steps[:step]) else "unexplained",
            step,
            message,
            sites,
            moves_weights=False,
        )
    ]


def _drift(pair: Pair) -> float:
    """How far apart rounding may have put the scores, judging by the last losses."""
    losses = [(a.loss, b.loss) for _, a, b in pair.steps() if a.loss and b.loss]
    scale = losses[0][1] / losses[0][0] if losses else 1
    return max([2e-2, *(100 * abs(b / scale / a - 1) for a, b in losses[-5:])])


def _roots(found: list[Candidate]) -> list[Candidate]:
    def is_consequence(candidate: Candidate) -> bool:
        return any(c.kind in candidate.follows_from and c.step <= candidate.step for c in found if c is not candidate)

    roots = [candidate for candidate in found if not is_consequence(candidate)] or found[:1]
    return list({c.kind: c for c in sorted(roots, key=lambda c: c.step)[::-1]}.values())


def _rank(pair: Pair, candidate: Candidate) -> float:
    lengths = sorted((len(pair.a.steps), len(pair.b.steps)))
    return 2.5 if candidate.kind == "step_count" and lengths[1] >= 2 * lengths[0] else KINDS.index(candidate.kind)
