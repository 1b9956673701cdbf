"""Join what the tapes show with what the records show."""

from dataclasses import replace

from twinrun.diagnosis.by_value.explain import Comparison
from twinrun.diagnosis.by_value.kinds import is_selection
from twinrun.diagnosis.by_value.matching import Run
from twinrun.diagnosis.by_value.places import ranked_lines, setting_line, sole_suspect
from twinrun.diagnosis.by_value.walk import Parting, other_draw
from twinrun.diagnosis.facts import DATA, MODEL, Fact, Places, causes_among, other
from twinrun.diagnosis.findings import Kind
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
_OF_VALUES: set[Kind] = {"initial_weights", "dtype", "architecture", "gradient_transform", "weight_edit"}
_OTHER_ROWS: set[Kind] = {"input_values", "data_split"}


def with_values(judgement: Judgement, comparison: Comparison) -> Judgement:
    """The walk gives the line for a difference that the records show, and finds those that they do not."""
    if comparison.of_results:
        return _with_results(judgement, comparison)
    parting = comparison.parting()
    first = comparison.unconfirmed(parting) if parting else None
    facts = [fact for fact in judgement.facts if not _is_overruled(fact, comparison, first)]
    # The records' causes that can account for the step on the tapes.
    recorded = [f for f in causes_among(facts) if f.step <= comparison.step and judgement.explained]
    recorded = [fact for fact in recorded if fact.moves_weights or fact.kind in ("train_eval_mode", "weight_edit")]
    if comparison.has_shadows and not _is_drawn_otherwise(comparison):  # a type does not move the shadows
        recorded = [fact for fact in recorded if fact.kind != "dtype" or fact.follows]
    if shifted := _out_of_step(judgement, comparison, recorded):
        return replace(judgement, facts=[_with_settings(shifted, comparison)])

    shift = next((fact for fact in recorded if fact.kind == "rng_stream"), None)
    if shift and parting and (draw := other_draw(comparison.a, comparison.b, parting)):
        facts = [_joined(shift, comparison, draw) if fact is shift else fact for fact in facts]
    elif parting and first and (own := _same_cause(first, recorded) or _same_state(comparison, parting, recorded)):
        joined = _joined(own, comparison, parting)
        synonyms = _OTHER_ROWS if joined.kind in _OTHER_ROWS else ()
        facts = [joined if fact is own else fact for fact in facts if fact is own or fact.kind not in synonyms]

    new, same = _beside(recorded, comparison, first)
    known = [fact.places[0] for fact in facts if fact.confirmed]
    if (new := [fact for fact in new if fact.places[0] not in known]) and not judgement.explained:
        facts = [fact for fact in facts if fact.kind != "unexplained"]
    facts = [_with_settings(_with_uses(fact, comparison), comparison) for fact in (*new, *facts)]
    return replace(judgement, facts=facts or judgement.facts, same=same)


def with_lost_precision(judgement: Judgement, lost: Fact) -> Judgement:
    """The shadows give the operation for a type that the records show, and find those that they do not."""
    recorded = next((fact for fact in judgement.causes if fact.kind == "dtype" and fact.step <= lost.step), None)
    if recorded:
        message = f"{recorded.message} {lost.message}"
        lost = replace(recorded, message=message, places=lost.places + recorded.places, operation=lost.operation)
    others = [fact for fact in judgement.facts if fact.kind not in ("dtype", "unexplained") and not fact.by_drift]
    others = [fact for fact in others if not (fact.is_guess and fact.step <= lost.step)]
    return replace(judgement, verdict="different", facts=[lost, *others], explained=True)


def _is_overruled(fact: Fact, comparison: Comparison, first: Fact | None) -> bool:
    """The records only guess which tensors are the batch and the weights. The tape must bear that out."""
    if first is None or fact.step > comparison.step:
        return False
    if fact.kind in DATA:
        return _part(first) > 0 and (fact.is_guess or comparison.has_same_batch())
    return fact.is_guess and not comparison.has_other_weights()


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


def _is_drawn_otherwise(comparison: Comparison) -> bool:
    """One seed gives other numbers in another type."""
    parting = comparison.parting()
    return parting is not None and (comparison.a[parting.at[0]].random or comparison.b[parting.at[1]].random)


def _beside(recorded: list[Fact], comparison: Comparison, first: Fact | None) -> tuple[list[Fact], list[str]]:
    """Return the causes that only the tapes show, and the parts of the program that they show to agree.

    `first` is where the tapes part. They say nothing from the part on in which a recorded cause lies.
    """
    parts = sorted({*map(_part, recorded), len(_PARTS)})
    is_cut_otherwise = len(comparison.a.tape.marked("loss")) != len(comparison.b.tape.marked("loss"))
    is_redrawn = first and first.kind in ("initial_weights", "rng_stream") and parts[0] == 1  # by another model
    if recorded and (is_cut_otherwise or is_redrawn):
        return [], []
    if is_levelled := parts[0] == 0:  # give B the batch, the weights and the noise of A, to see past that
        if (levelled := comparison.with_level_start()) is None:
            return [], []
        if levelled.parts_at_draws() and any(fact.kind == "rng_stream" for fact in recorded):
            return [], []  # as on two devices, of which only one has a fused dropout
        comparison, parts = levelled, parts[1:]
    parting = comparison.parting()
    if parting is None or (part := _part(comparison.unconfirmed(parting))) >= parts[0]:
        return [], [] if parting and parting.stage == "loss" else ["model", "loss"]
    if not is_levelled:
        return comparison.causes(), []
    # Other data or random numbers now only show that the start was not quite level.
    return [fact for fact in (comparison.causes() if part else ()) if fact.kind != "unexplained"], []


def _out_of_step(judgement: Judgement, comparison: Comparison, recorded: list[Fact]) -> Fact | None:
    """If the runs differ in length, other rows or draws may only mean that one has reached the end of a loop sooner."""
    count = next((fact for fact in judgement.causes if fact.kind == "step_count" and not fact.shifts_steps), None)
    if not count or any(fact.kind not in (*_OTHER_ROWS, "rng_stream") for fact in recorded):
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
    """The records cannot tell other rows from altered ones. The tapes can."""
    is_about_rows = recorded.kind in _OTHER_ROWS
    if is_about_rows and is_selection(comparison.b, parting):
        message = recorded.message if recorded.kind == "data_split" else "The runs take other rows of the same data."
        places = comparison.unconfirmed(parting).places + recorded.places
        return replace(recorded, kind="data_split", message=message, places=places)
    if recorded.kind in DATA and any(_is_unseen_batch(run, parting) for run in (comparison.a, comparison.b)):
        return replace(recorded, places=recorded.places + comparison.unconfirmed(parting).places)
    found = comparison.confirm(parting)[0]
    return replace(
        recorded,
        kind="input_values" if is_about_rows and found.confirmed and parting.reason == "call" else recorded.kind,
        message=f"{recorded.message} {found.message}",
        places=found.places + recorded.places,
        operation=found.operation,
        confirmed=found.confirmed,
    )


def _is_unseen_batch(run: Run, parting: Parting) -> bool:
    """Whether the runs part where their models take a batch that no tape has seen made, as in a loader's workers."""
    entry = run[run.of(parting.at)]
    return (
        not (entry.operation or entry.inputs)
        and entry.phase != "python"
        and run.other[run.other.of(parting.at)].needs_grad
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
        return next((fact for fact in recorded if fact.kind == found.kind and fact.kind in _OF_VALUES), None)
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
