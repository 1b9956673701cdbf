"""The course of a blame: copy the files, run the trials, and say what they prove."""

import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

from twinrun.blaming.effects import with_effects
from twinrun.blaming.findings import FORMAT, Blame, Culprit, Verdict
from twinrun.blaming.proof import Guilty, NotAmongTheChanges, prove
from twinrun.blaming.trials import Diagnose, Outcome, Trials, Undone
from twinrun.checkout.changes import Changes
from twinrun.checkout.edits import Change
from twinrun.checkout.git import commit_that_removed, commit_that_wrote
from twinrun.checkout.scratch import scratch_copy
from twinrun.checkout.variant import Variant, VariantSource
from twinrun.common.files import atomic, discarded_if_interrupted
from twinrun.common.progress import progress_bar
from twinrun.comparing.design import StudyOptions
from twinrun.errors import listing
from twinrun.recording.options import Options
from twinrun.recording.redaction import shown
from twinrun.recording.warm import WarmStarts

PATCH = "undo.patch"


def inquire(
    a: Variant,
    b: Variant,
    folder: Path,
    limits: Options,
    study: StudyOptions,
    diagnose: Diagnose,
    say: Callable[[str], None] | None,
) -> Blame:
    started, changes = time.perf_counter(), Changes(a, b)
    with discarded_if_interrupted(folder, "[ab]"):
        found, guilty = _experiment(changes, folder, limits, diagnose, say)
    if study.seeds:
        found = with_effects(found, changes, guilty, study, say)
    return replace(found, seconds=round(time.perf_counter() - started, 3))


def _experiment(
    changes: Changes, folder: Path, limits: Options, diagnose: Diagnose, say: Callable[[str], None] | None
) -> tuple[Blame, list[Guilty]]:
    if say:
        count = len(changes.all)
        say(f"{count:,} change{'s' * (count != 1)} between {changes.a.command.text} and {changes.b.command.text}")
    with (
        scratch_copy(changes.roots, folder) as scratch,
        closing(WarmStarts()) as starter,
        progress_bar(None, "trial", delay=1, shown=bool(say)) as bar,
    ):
        trials = Trials(
            changes, partial(VariantSource, scratch=scratch, starter=starter), diagnose, folder, limits, bar.update
        )
        verdict: Verdict
        try:
            guilty, proof = prove(trials)
            verdict, notes = "found" if guilty else "harmless", _notes(trials, proof)
        except NotAmongTheChanges as failure:
            guilty, proof = [], Outcome()
            verdict = "outside" if trials.is_a_repeatable(failure.horizon) else "unseeded"
            notes = _what_else_differs(changes, failure.outcome) if verdict == "outside" else _without_seed(trials)

    patch = changes.patch(Undone(edit for own in guilty for edit in own.edits))
    if patch:
        with atomic(folder / PATCH) as draft:
            draft.write_text(patch, encoding="utf-8", errors="surrogateescape", newline="")
    order = {edit: place for place, edit in enumerate(edit for change in changes.all for edit in change)}
    guilty.sort(key=lambda own: order[own.edits[0]])
    found = Blame(
        FORMAT,
        verdict,
        len(changes.all),
        trials.count,
        bool(proof.trains_as_a),
        str(folder / PATCH) if patch else None,
        [_culprit(own, changes) for own in guilty],
        (changes.a.command.text, changes.b.command.text),
        proof.diagnosis.steps_compared if proof.diagnosis else 0,
        trials.limit is None,
        bool(proof.diagnosis and proof.diagnosis.first_divergent_step is not None),
        trials.undecided,
        notes,
        folder=str(folder),
    )
    return found, guilty


def _culprit(guilty: Guilty, changes: Changes) -> Culprit:
    first = guilty.edits[0]
    if first.file:
        a, b = ("".join(getattr(edit, side) or "" for edit in guilty.edits).rstrip() or None for side in "ab")
        line = next((edit for edit in guilty.edits if edit.b and edit.b.strip()), first).lines[1]
        where, commit = f"{changes.name_in_tree(first.file)}:{line}", _commit(guilty.edits, changes)
    else:
        a, b = (
            text and (shown(first.name, text) if first.kind == "environment" else text) for text in (first.a, first.b)
        )
        where, commit = first.name, None
    kinds, messages = [cause.kind for cause in guilty.causes], [cause.message for cause in guilty.causes]
    return Culprit(first.kind, where, a, b, commit, [*dict.fromkeys(kinds)], None, guilty.role, guilty.step, messages)


def _commit(edits: Change, changes: Changes) -> str | None:
    old, new, file = changes.a.revision, changes.b.revision, edits[0].file
    if old is None or new is None or file is None:
        return None
    # git is told to overlook indentation, so go by a line whose words have changed.
    worded = [edit for edit in edits if (edit.a or "").split() != (edit.b or "").split()] or list(edits)
    if written := next((edit for edit in worded if edit.b is not None), None):
        return commit_that_wrote(new, file, written.lines[1])
    return commit_that_removed(old, new, file, worded[0].lines[0])


def _notes(trials: Trials, proof: Outcome) -> list[str]:
    assert proof.diagnosis is not None
    notes = [f"Training aside: {cause.message}" for cause in proof.diagnosis.causes]
    notes += [note for note in proof.diagnosis.notes if "stopped by" not in note]  # the finding states any limit
    old, new = trials.changes.a.revision, trials.changes.b.revision
    return notes + [note for revision in (old, new) if revision for note in revision.notes()]


def _without_seed(trials: Trials) -> list[str]:
    unseeded = dict.fromkeys(seeding.generator for seeding in trials.a.seedings if seeding.seed is None)
    return [f"A uses {listing(unseeded)} without a seed."] if unseeded else []


def _what_else_differs(changes: Changes, outcome: Outcome) -> list[str]:
    notes = []
    if outcome.diagnosis is None:
        notes.append("With every change undone, B does not run.")
    if changes.data:
        names = listing(map(changes.name_in_tree, changes.data))
        notes.append(f"These files differ, and count as data, not as source or configuration: {names}.")
    if changes.a.command.python != changes.b.command.python:
        notes.append("The sides run under different interpreters, and the trials under B's.")
    if outcome.diagnosis:
        notes += [f"{name} is {a} in A and {b} in B." for name, (a, b) in outcome.diagnosis.versions.items()]
    return notes + [f"What remains: {cause.message}" for cause in outcome.causes]
