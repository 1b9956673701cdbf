"""The experiments: find the edits whose undoing makes B train as A does, and learn how each of them acts."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from twinrun.blaming.findings import Role
from twinrun.blaming.search import minimise
from twinrun.blaming.trials import Outcome, Trials, Undone
from twinrun.checkout.edits import Change, Edit
from twinrun.diagnosis.findings import Cause
from twinrun.recording.records import own_line


class NotAmongTheChanges(Exception):
    """With every change undone, B still does not train as A does."""

    def __init__(self, horizon: int | None, outcome: Outcome) -> None:
        self.horizon, self.outcome = horizon, outcome


@dataclass(frozen=True)
class Suspect:
    """Lines of one hunk that are undone as one, or one argument or variable, with what the trials showed of them."""

    edits: Change
    role: Role
    causes: list[Cause]
    step: int | None
    isolated: Undone | None  # what to undo in B to leave no other culprit at work; None if that does not run


def prove(trials: Trials) -> tuple[list[Suspect], Outcome]:
    """Return the culprits, and the whole run of B with just them undone.

    A search ends at the first divergence. What hides behind it shows in the whole run, and starts another search.
    """
    undone, found = Undone(), list[tuple[Undone, Undone, int | None]]()
    while not (whole := trials.outcome(undone, None)).trains_as_a:
        horizon = _horizon(trials, undone, whole)
        more = _search(trials, undone, horizon, whole.causes)
        undone |= more
        found.append((more, undone, horizon))
    suspects = [own for more, so_far, horizon in found for own in _examine(trials, more, so_far, undone, horizon)]
    # The search did not have to undo the changes through which a culprit acts. If the patch does, verify that too.
    if (with_partners := trials.outcome(undone | _edits(own.edits for own in suspects), None)).trains_as_a:
        return suspects, with_partners
    return [own for own in suspects if undone.issuperset(own.edits)], whole


def _horizon(trials: Trials, undone: Undone, whole: Outcome) -> int | None:
    """Return the fewest updates in which diff sees this mixture's difference. Some causes take more than the first."""
    horizon = whole.step if whole.diagnosis and not whole.is_of_evaluation else None
    while horizon and trials.outcome(undone, horizon).trains_as_a:
        horizon = 4 * horizon if 4 * horizon <= len(trials.a.steps) else None
    return horizon


def _search(trials: Trials, known: Undone, horizon: int | None, causes: Sequence[Cause]) -> Undone:
    """Find the hunks first, and then the lines within them."""
    changes = _changes_without(trials, known)
    if not (everything := trials.outcome(known | _edits(changes), horizon)).trains_as_a:
        raise NotAmongTheChanges(horizon, everything)
    suspects = [change for change in changes if any(_is_named(edit, causes) for edit in change)]
    hunks = minimise(changes, lambda kept: trials.outcome(known | _edits(kept), horizon).trains_as_a, suspects)
    lines = [edit for hunk in hunks for edit in hunk]
    # If B does not run with a line put back, that line stays undone with its neighbours.
    return Undone(minimise(lines, lambda kept: bool(trials.outcome(known | kept, horizon).trains_as_a)))


def _examine(trials: Trials, found: Undone, so_far: Undone, undone: Undone, horizon: int | None) -> list[Suspect]:
    """Split what one search found into culprits, and explain each.

    `so_far` holds the edits of this search and the earlier ones, and `undone` those of all searches.
    """
    suspects, inseparable = [], []
    for edits in _split(trials, found, so_far, horizon):
        if trials.outcome(so_far.difference(edits), horizon).diagnosis is None:
            inseparable.append(edits)
        else:
            suspects += _with_partners(trials, edits, so_far, undone, horizon)
    group = _edits(inseparable)
    if group and trials.outcome(so_far - group, horizon).trains_as_a is False:
        _, effect = _applied_to_a(trials, group, so_far, horizon)
        return suspects + [
            Suspect(own, "inseparable", effect.causes, effect.step, undone - group) for own in inseparable
        ]
    return suspects + [Suspect(own, "inseparable", [], None, None) for own in inseparable]


def _split(trials: Trials, found: Undone, so_far: Undone, horizon: int | None) -> list[Change]:
    """Split each hunk before every line but the first that runs, and alters training, by itself."""
    pieces: list[Change] = []
    for change in trials.changes.all:
        piece: list[Edit] = []
        has_own = False
        for edit in (edit for edit in change if edit in found):
            stands = trials.outcome(so_far - {edit}, horizon).trains_as_a is False
            if stands and has_own:
                pieces.append(tuple(piece))
                piece = []
            piece.append(edit)
            has_own |= stands
        pieces += [tuple(piece)] if piece else []
    return pieces


def _applied_to_a(trials: Trials, edits: Undone, so_far: Undone, horizon: int | None) -> tuple[Undone, Outcome]:
    """Apply a culprit to A, with the fewest of B's other edits that it needs to run and to act.

    Return those edits, and diff's explanation of that run against A's.
    """
    alone = _edits(trials.changes.all) - edits
    if (effect := trials.explain(alone)).trains_as_a is False:
        return Undone(), effect

    def acts_with(others: Undone) -> bool | None:
        same = trials.outcome(alone - others, horizon).trains_as_a
        return None if same is None else not same

    hunks = minimise(_changes_without(trials, so_far), lambda kept: acts_with(_edits(kept)))
    needed = Undone(minimise([edit for hunk in hunks for edit in hunk], lambda kept: bool(acts_with(kept))))
    effect = trials.explain(alone - needed)
    return needed, effect if effect.trains_as_a is False else trials.outcome(alone - needed, horizon)


def _with_partners(trials: Trials, edits: Change, so_far: Undone, undone: Undone, horizon: int | None) -> list[Suspect]:
    """Return a culprit, and the edits through which it acts, though undoing it alone is enough."""
    needed, effect = _applied_to_a(trials, Undone(edits), so_far, horizon)
    mixture, isolated = _edits(trials.changes.all).difference(edits, needed), undone.difference(edits)
    without = {edit: trials.outcome(mixture | {edit}, horizon).trains_as_a for edit in needed - undone}
    if partners := [(edit,) for edit, trains_as_a in without.items() if trains_as_a]:
        return [Suspect(own, "together", effect.causes, effect.step, isolated) for own in (edits, *partners)]
    # It needs the others just to run. One that diff names in a cause takes that cause; an import is not blamed.
    shares = {edit: [cause for cause in effect.causes if _is_named(edit, [cause])] for edit in without}
    unshared = [cause for cause in effect.causes if not any(cause in share for share in shares.values())]
    if not unshared:  # no cause would be left for the culprit, so the named lines only supply it with a value
        return [Suspect(edits, "alone", effect.causes, effect.step, isolated)]
    named = [Suspect((edit,), "together", share, effect.step, undone) for edit, share in shares.items() if share]
    return [Suspect(edits, "alone", unshared, effect.step, isolated), *named]


def _changes_without(trials: Trials, edits: Undone) -> list[Change]:
    return [rest for change in trials.changes.all if (rest := tuple(edit for edit in change if edit not in edits))]


def _is_named(edit: Edit, causes: Sequence[Cause]) -> bool:
    """Whether diff points at this line. It goes by the text, as a mixture numbers its lines otherwise."""
    texts = {text.strip() for text in (edit.a, edit.b) if text and text.strip()}
    lines = [line for cause in causes for line in cause.lines if line.text.strip() in texts]
    return edit.file is not None and any(line.side == "A" or _file_of(line.where) == edit.file.name for line in lines)


def _file_of(location: str) -> str:
    return Path(own_line(location).rpartition(":")[0]).name


def _edits(changes: Iterable[Change]) -> Undone:
    return Undone(edit for change in changes for edit in change)
