"""The steps of a blame: run the trials, write the patch, and measure each culprit's effect."""

import time
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from twinrun.blaming.findings import FORMAT, Blame, Culprit, Verdict
from twinrun.blaming.proof import NotAmongTheChanges, Suspect, prove
from twinrun.blaming.trials import Outcome, Trials, Undone
from twinrun.checkout.changes import Changes
from twinrun.checkout.edits import Change
from twinrun.checkout.evidence import Evidence
from twinrun.checkout.git import commit_that_removed, commit_that_wrote, read
from twinrun.checkout.variant import Variant
from twinrun.common.files import atomic, discarded_if_interrupted
from twinrun.common.progress import progress_bar
from twinrun.common.redaction import shown
from twinrun.comparing.design import StudyOptions
from twinrun.comparing.statistics import Comparison
from twinrun.comparing.variants import compare_variants
from twinrun.errors import TwinrunError, listing
from twinrun.isolation.enclosure import describe_kept
from twinrun.isolation.runs import Isolation
from twinrun.recording.options import Options
from twinrun.recording.warm import WarmStarts

PATCH = "undo.patch"
Say = Callable[[str], None] | None


def run_blame(a: Variant, b: Variant, folder: Path, limits: Options, study: StudyOptions, say: Say) -> Blame:
    started, changes = time.perf_counter(), Changes(a, b)
    if say:
        count = len(changes.all)
        say(f"{count:,} change{'s' * (count != 1)} between {a.command.text} and {b.command.text}")
    with discarded_if_interrupted(folder, "[ab]"):
        found, suspects = _find_culprits(changes, folder, limits, Isolation(folder, study.protection), bool(say))
    if study.seeds:
        found = _with_effects(found, changes, suspects, study, say)
    return replace(found, seconds=round(time.perf_counter() - started, 3))


def _find_culprits(
    changes: Changes, folder: Path, limits: Options, isolation: Isolation, show_progress: bool
) -> tuple[Blame, list[Suspect]]:
    with (
        closing(WarmStarts()) as starter,
        progress_bar(None, "trial", delay=1, shown=show_progress) as bar,
    ):
        evidence = Evidence(changes, isolation, starter)
        trials = Trials(changes, evidence.sides, folder, limits, bar.update)
        verdict: Verdict
        try:
            suspects, proof = prove(trials)
            verdict, notes = "found" if suspects else "harmless", _notes(changes, proof)
        except NotAmongTheChanges as failure:
            suspects, proof = [], Outcome()
            verdict = "outside" if trials.is_a_repeatable(failure.horizon) else "unseeded"
            notes = _what_else_differs(changes, failure.outcome) if verdict == "outside" else _without_seed(trials)

    blamed = Undone(edit for own in suspects for edit in own.edits)
    if patch := changes.patch(blamed):
        with atomic(folder / PATCH) as draft:
            draft.write_text(patch, encoding="utf-8", errors="surrogateescape", newline="")
    if changes.b.revision and any(edit.file and changes.b.read(edit.file) != read(edit.file) for edit in blamed):
        notes.append(f"The patch is for the files of {changes.b.revision.name}. Check that out before you apply it.")
    order = {edit: place for place, edit in enumerate(edit for change in changes.all for edit in change)}
    suspects.sort(key=lambda own: order[own.edits[0]])
    kept = [*describe_kept("A", folder / "a"), *describe_kept("B", folder / "b")]
    found = Blame(
        format=FORMAT,
        verdict=verdict,
        changes=len(changes.all),
        trials=trials.count,
        verified=bool(proof.trains_as_a),
        patch=str(folder / PATCH) if patch else None,
        culprits=[_culprit(own, changes) for own in suspects],
        sides=(changes.a.command.text, changes.b.command.text),
        steps_verified=proof.diagnosis.steps_compared if proof.diagnosis else 0,
        complete=trials.limit is None,
        rounding=bool(proof.diagnosis and proof.diagnosis.first_divergent_step is not None),
        undecided=trials.undecided,
        notes=list(dict.fromkeys([*notes, *changes.b.command.notes, *kept, *isolation.notes])),
        folder=str(folder),
        reruns=trials.reruns,
        patch_root=str(changes.tree) if patch else None,
        not_run=[changes.where(own) for own in changes.hunks if evidence.ran(own) is False and blamed.isdisjoint(own)],
        untracked_reads=evidence.untracked_reads(),
    )
    return found, suspects


def _with_effects(found: Blame, changes: Changes, suspects: Sequence[Suspect], study: StudyOptions, say: Say) -> Blame:
    """Compare A, over seeds, with B in which one culprit is at work. Inseparable culprits share one effect."""
    arms = {own.isolated: f"culprit {n}" for n, own in enumerate(suspects, 1) if own.isolated is not None}
    if not arms:
        return found
    variants = {"A": changes.a} | {name: changes.undoing(undone) for undone, name in arms.items()}
    try:
        result, _ = compare_variants(variants, study, Path(found.folder, "effects"), Path(found.folder), say)
    except TwinrunError as error:  # the proof stands, and must not be lost
        return replace(found, notes=[*found.notes, f"The effects could not be measured. {error}"])
    effects: dict[Undone | None, Comparison] = dict(zip(arms, result.comparisons, strict=True))
    pairs = zip(suspects, found.culprits, strict=True)
    culprits = [replace(culprit, effect=effects.get(own.isolated)) for own, culprit in pairs]
    notes = [*found.notes, *result.warnings, result.notes[0]]
    return replace(found, culprits=culprits, scale=result.scale, notes=notes)


def _culprit(suspect: Suspect, changes: Changes) -> Culprit:
    edits, first = suspect.edits, suspect.edits[0]
    a, b = first.a, first.b
    if first.kind == "hunk":
        a, b = ("".join(getattr(edit, side) or "" for edit in edits).rstrip() or None for side in "ab")
    elif first.kind == "environment":
        a, b = (text and shown(first.name, text) for text in (a, b))
    kinds, messages = [*dict.fromkeys(c.kind for c in suspect.causes)], [c.message for c in suspect.causes]
    commit = _commit(edits, changes)
    return Culprit(
        kind=first.kind,
        where=changes.where(edits),
        a=a,
        b=b,
        commit=commit,
        causes=list(kinds),
        role=suspect.role,
        step=suspect.step,
        messages=messages,
        of_evaluation=kinds == ["evaluation"],
    )


def _commit(edits: Change, changes: Changes) -> str | None:
    old, new, file = changes.a.revision, changes.b.revision, edits[0].file
    if old is None or new is None or file is None:
        return None
    # git is told to overlook indentation, so go by a line whose words have changed.
    worded = [edit for edit in edits if (edit.a or "").split() != (edit.b or "").split()] or list(edits)
    if written := next((edit for edit in worded if edit.b is not None), None):
        return commit_that_wrote(new, file, written.lines[1])
    return commit_that_removed(old, new, file, worded[0].lines[0])


def _notes(changes: Changes, proof: Outcome) -> list[str]:
    assert proof.diagnosis is not None
    notes = [note for note in proof.diagnosis.notes if "stopped by" not in note]  # the finding states any limit
    return notes + [note for side in changes.sides if side.revision for note in side.revision.notes()]


def _without_seed(trials: Trials) -> list[str]:
    unseeded = dict.fromkeys(seeding.generator for seeding in trials.a.seedings if seeding.seed is None)
    return [f"A uses {listing(unseeded)} without a seed."] if unseeded else []


def _what_else_differs(changes: Changes, outcome: Outcome) -> list[str]:
    notes = []
    if outcome.diagnosis is None:
        notes.append("With every change undone, B does not run.")
    if changes.data:
        names = listing(map(changes.name, changes.data))
        notes.append(f"These files differ, and count as data, not as source or configuration: {names}.")
    if changes.a.command.python != changes.b.command.python:
        notes.append("The sides run under different interpreters, and the trials under B's.")
    if outcome.diagnosis:
        notes += [f"{name} is {a} in A and {b} in B." for name, (a, b) in outcome.diagnosis.versions.items()]
    return notes + [f"What remains: {cause.message}" for cause in outcome.causes]
