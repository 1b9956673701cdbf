"""Join what the tapes show of one step's values with what the records show of counts, order and settings."""

from dataclasses import replace

from twinrun.diagnosis.by_value.explain import Comparison
from twinrun.diagnosis.by_value.kinds import is_selection
from twinrun.diagnosis.by_value.matching import Run
from twinrun.diagnosis.by_value.places import ranked_lines, setting_line, sole_suspect
from twinrun.diagnosis.by_value.walk import Parting, other_draw
from twinrun.diagnosis.facts import DATA, MODEL, Fact, Places, causes_among, other
from twinrun.diagnosis.findings import Kind
from twinrun.diagnosis.initial_weights import other_initial_weights, with_proof
from twinrun.diagnosis.pair import Pair
from twinrun.diagnosis.verdict import Judgement
from twinrun.recording.records import own_line

# In the order of a step. A difference in one part makes the values differ in all later parts.
_PARTS: tuple[frozenset[Kind], ...] = (
    DATA | {"initial_weights", "rng_stream", "weight_edit", "step_count"},
    MODEL | {"target_shape"},
    frozenset({"loss_function", "unexplained"}),
    frozenset({"stale_gradients", "gradient_transform", "optimized_parameters", "replica_sync"}),
    frozenset({"optimizer", "learning_rate", "optimizer_state"}),
)
_MODEL_AND_LOSS = (1, 2)
# The records may hold these as a setting, such as a dropout rate or a clip's limit. The tapes then add the line.
_WITH_A_LINE: set[Kind] = {"architecture", "gradient_transform", "weight_edit"}


def with_values(judgement: Judgement, comparison: Comparison, pair: Pair) -> Judgement:
    """The walk gives the line for a difference that the records show, and finds those that they do not."""
    if comparison.of_results:
        return _with_results(judgement, comparison)
    parting = comparison.parting()
    first = comparison.unconfirmed(parting) if parting else None
    facts = [fact for fact in judgement.facts if not _has_same_rows_on_tape(fact, comparison, first)]
    if not judgement.explained:
        facts = [fact for fact in facts if fact.kind != "unexplained"]
    if pair.has_tapes and pair.divergence_step == 0:
        facts = [*other_initial_weights(comparison, pair), *facts]
    # The causes that can account for the step on the tapes.
    known = [fact for fact in causes_among(facts) if fact.step <= comparison.step and _can_move_loss(fact)]
    known = [fact for fact in known if judgement.explained or not fact.step]
    if shifted := _out_of_step(judgement, comparison, known):
        return replace(judgement, facts=[_with_settings(shifted, comparison)])

    shift = next((fact for fact in known if fact.kind == "rng_stream"), None)
    if shift and parting and (draw := other_draw(comparison.a, comparison.b, parting)):
        facts = [_joined(shift, comparison, draw) if fact is shift else fact for fact in facts]
    elif parting and first and (own := _same_cause(first, known) or _same_state(comparison, parting, known)):
        facts = [_joined(own, comparison, parting) if fact is own else fact for fact in facts]

    levelled = _levelled(comparison, known)
    facts = [with_proof(fact, levelled) for fact in facts]
    new, same = _beside(known, levelled, first) if levelled else ([], [])
    proved = [fact.places[0] for fact in facts if fact.confirmed]
    new = [_with_dataset(fact, comparison, pair) for fact in new if fact.places[0] not in proved]
    is_explained = judgement.explained or all(fact.confirmed and _part(fact) not in _MODEL_AND_LOSS for fact in new)
    if not (new or known):
        facts = judgement.facts
        is_explained = judgement.explained
    facts = [_with_settings(_with_uses(fact, comparison), comparison) for fact in (*new, *facts)]
    return replace(judgement, facts=facts, same=same, explained=is_explained)


def with_lost_precision(judgement: Judgement, lost: Fact) -> Judgement:
    others = [fact for fact in judgement.facts if fact.kind not in ("dtype", "unexplained") and not fact.by_drift]
    return replace(judgement, verdict="different", facts=[lost, *others], explained=True)


def _has_same_rows_on_tape(fact: Fact, comparison: Comparison, first: Fact | None) -> bool:
    """The records only guess which tensor is the batch. Where the tapes part later than that, the guess was wrong."""
    if fact.kind not in DATA or first is None or fact.step > comparison.step:
        return False
    return _part(first) > 0 and comparison.has_same_batch()


def _can_move_loss(fact: Fact) -> bool:
    return fact.moves_weights or fact.kind in ("train_eval_mode", "weight_edit")


def _levelled(comparison: Comparison, known: list[Fact]) -> Comparison | None:
    """To see past the causes that lie in a step's start, give B what A has there. Return None if that fails."""
    is_cut_otherwise = len(comparison.a.tape.marked("loss")) != len(comparison.b.tape.marked("loss"))
    kinds = {fact.kind for fact in known}
    if known and is_cut_otherwise:
        return None
    if kinds.isdisjoint(_PARTS[0]):
        return comparison
    may_have_other_batch = not kinds.isdisjoint(_PARTS[0] - {"initial_weights", "weight_edit"})
    levelled = comparison.with_level_start(with_batch=may_have_other_batch)
    if levelled and "rng_stream" in kinds and levelled.parts_at_draws():
        return None  # as on two devices, of which only one has a fused dropout
    return levelled


def _beside(known: list[Fact], comparison: Comparison, first: Fact | None) -> tuple[list[Fact], list[str]]:
    """Return the causes that only the walk shows, and the parts of the program that it shows to agree.

    `first` is where the tapes part. They say nothing from the part on in which a known cause lies.
    """
    hidden_from = min({*map(_part, known), len(_PARTS)} - {0})
    if first and first.kind in ("initial_weights", "rng_stream") and hidden_from == 1:  # another model draws otherwise
        return [], []
    parting = comparison.parting()
    if parting is None or (part := _part(comparison.unconfirmed(parting))) >= hidden_from:
        return [], [] if parting and parting.stage == "loss" else ["model", "loss"]
    if not comparison.given:
        return comparison.causes(), []
    # What has been levelled and still differs only shows that it was not quite level.
    is_new_data = comparison.unconfirmed(parting).kind == "input_values" and all(not fact.step for fact in known)
    causes = comparison.causes() if part or is_new_data else []
    return [fact for fact in causes if fact.kind != "unexplained"], []


def _with_dataset(fact: Fact, comparison: Comparison, pair: Pair) -> Fact:
    """A batch that a loader's workers make is on no tape. The line to look at is then the dataset's."""
    parting = comparison.parting() if fact.kind == "input_values" else None
    if parting and _is_unseen_batch(comparison, parting):
        return replace(fact, places=pair.datasets(comparison.step) + fact.places)
    if parting and not comparison.b[parting.at[1]].operation:
        return replace(fact, places=fact.places + pair.datasets(comparison.step))
    return fact


def _same_state(comparison: Comparison, parting: Parting, recorded: list[Fact]) -> Fact | None:
    """Return the recorded edit, if the tapes part before the step that it tells on."""
    is_earlier = parting.stage == "kept" or parting.at[1] < comparison.b.tape.last_step
    return next((fact for fact in recorded if fact.kind == "weight_edit" and is_earlier), None)


def _with_uses(fact: Fact, comparison: Comparison) -> Fact:
    """A weight gets no update if its run never uses it. The line to edit is then where the other run does."""
    if fact.kind != "optimized_parameters" or not fact.modules or fact.step != comparison.step:
        return fact
    side = fact.places[0][0]
    own = comparison.a if side == "A" else comparison.b
    use = _first_use(own.other, fact.modules[0])
    if not use or _first_use(own, fact.modules[0]):
        return fact
    message = f"{fact.message} {side} never uses it, where {other(side)} does at {own_line(use)}."
    return replace(fact, message=message, places=[(other(side), use), *fact.places])


def _first_use(run: Run, weight: str) -> str:
    lineage = sorted(run.ancestors(run.tape.marked("loss")))
    users = (position for position in lineage if any(run[source].name == weight for source in run.inputs(position)))
    return next((run[position].location for position in users if not run[position].weight), "")


def _out_of_step(judgement: Judgement, comparison: Comparison, recorded: list[Fact]) -> Fact | None:
    """If the runs differ in length, other rows or draws may only mean that one has reached the end of a loop sooner."""
    count = next((fact for fact in judgement.causes if fact.kind == "step_count" and not fact.shifts_steps), None)
    if not count or any(fact.kind not in ("data_split", "rng_stream") for fact in recorded):
        return None
    if not (found := comparison.out_of_step()):
        return None
    side, line = found
    a, b = count.values
    message = (
        f"B makes {b:,} updates, and A {a:,}. Their loops are out of step from update {comparison.step:,}: before it, "
        f"{side} runs {line} again, and {other(side)} does not."
    )
    return replace(count, step=comparison.step, message=message, places=[found, *count.places], moves_weights=True)


def _joined(recorded: Fact, comparison: Comparison, parting: Parting) -> Fact:
    """Add the line, and the outcome of a transplant there, to what the records say."""
    is_split = recorded.kind == "data_split"
    if is_split and is_selection(comparison.b, parting):
        return replace(recorded, places=comparison.unconfirmed(parting).places + recorded.places)
    if recorded.kind in DATA and _is_unseen_batch(comparison, parting):
        return replace(recorded, places=recorded.places + comparison.unconfirmed(parting).places)
    found = comparison.confirm(parting)[0]
    is_computed = parting.reason == "call" or comparison.b[parting.at[1]].size == 1
    if is_split and found.confirmed and is_computed:  # the records take altered rows for other ones
        return found
    return replace(
        recorded,
        message=f"{recorded.message} {found.message}",
        places=found.places + recorded.places,
        operation=found.operation,
        confirmed=found.confirmed,
    )


def _is_unseen_batch(comparison: Comparison, parting: Parting) -> bool:
    """Whether the runs part where their models take a batch that no tape has seen made, as in a loader's workers."""
    entries = comparison.a[parting.at[0]], comparison.b[parting.at[1]]
    return any(
        not (own.operation or own.inputs) and own.phase != "python" and others.needs_grad
        for own, others in (entries, entries[::-1])
    )


def _with_results(judgement: Judgement, comparison: Comparison) -> Judgement:
    found = comparison.causes()
    score = judgement.causes[0]
    if found:
        message, places = f"{score.message} {found[0].message}", found[0].places + score.places
        score = replace(found[0], kind=score.kind, step=score.step, message=message, places=places, values=score.values)
    return replace(judgement, facts=[_with_settings(score, comparison)])


def _same_cause(found: Fact, recorded: list[Fact]) -> Fact | None:
    """Return the recorded difference of which the walk has found the line."""
    if found.kind != "input_values":
        return next((fact for fact in recorded if fact.kind == found.kind and fact.kind in _WITH_A_LINE), None)
    if any(fact.kind in ("batch_size", "batch_order", "dropped_samples") for fact in recorded):
        return None  # the same rows, in other batches
    return next((fact for fact in recorded if fact.kind in DATA), None)


def _with_settings(fact: Fact, comparison: Comparison) -> Fact:
    """Where a line only uses a number that was made elsewhere, put the line that made it next."""
    if fact.operation:
        return fact
    places: Places = []
    for run, value in ((comparison.b, fact.values[1]), (comparison.a, fact.values[0])):
        if lines := [line for side, line in fact.places if side == run.name and line]:
            setting = setting_line(run, [value], lines)
            places += [(run.name, line) for line in ranked_lines(run, lines[0], [setting, *lines[1:]])]
        elif line := sole_suspect(run):
            places.append((run.name, line))
    first = fact.places[0][0] if fact.places else "B"
    return replace(fact, places=sorted(places, key=lambda place: place[0] != first))


def _part(fact: Fact) -> int:
    return next((number for number, kinds in enumerate(_PARTS) if fact.kind in kinds), 0)
