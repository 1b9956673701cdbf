"""The experiments: find the edits whose undoing makes B train as A does, and learn how each of them acts."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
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
class Guilty:
    """Lines of one hunk that stand or fall together, or one argument or variable."""

    edits: Change
    role: Role
    causes: list[Cause]
    step: int | None
    isolated: Undone | None  # what to undo in B to leave just this at work; None if that does not run


def prove(trials: Trials) -> tuple[list[Guilty], Outcome]:
    """Return the culprits, and the whole run of B with just them undone.

    A search ends at the first divergence. What hides behind it shows in the whole run, and starts another search.
    """
    undone, found = Undone(), list[tuple[Undone, Undone, int | None]]()
    while not (whole := trials.outcome(undone, None)).trains_as_a:
        horizon = _horizon(trials, undone, whole)
        more = _search(trials, undone, horizon, whole.causes)
        undone |= more
        found.append((more, undone, horizon))
    guilty = [own for more, so_far, horizon in found for own in _examine(trials, more, so_far, undone, horizon)]
    accomplices = [own for own in guilty if not undone.issuperset(own.edits)]
    if (
        accomplices
        and (with_them := trials.outcome(undone | _edits(own.edits for own in accomplices), None)).trains_as_a
    ):
        return guilty, with_them
    return [own for own in guilty if own not in accomplices], whole


def _horizon(trials: Trials, undone: Undone, whole: Outcome) -> int | None:
    """Return the fewest updates in which diff sees this mixture's difference. Some causes take more than the first."""
    horizon = whole.step if whole.diagnosis else None
    while horizon and trials.outcome(undone, horizon).trains_as_a:
        horizon = 4 * horizon if 4 * horizon <= len(trials.a.steps) else None
    return horizon


def _search(trials: Trials, known: Undone, horizon: int | None, causes: Sequence[Cause]) -> Undone:
    """Find the hunks first, and then the lines within them."""
    changes = [rest for change in trials.changes.all if (rest := tuple(e for e in change if e not in known))]
    if not (everything := trials.outcome(known | _edits(changes), horizon)).trains_as_a:
        raise NotAmongTheChanges(horizon, everything)
    suspects = [change for change in changes if any(_is_named(edit, causes) for edit in change)]
    hunks = minimise(changes, lambda kept: trials.outcome(known | _edits(kept), horizon).trains_as_a, suspects)
    lines = [edit for hunk in hunks for edit in hunk]
    # A line that does not run by itself is no puzzle to solve: it simply belongs to its neighbours.
    return Undone(minimise(lines, lambda kept: bool(trials.outcome(known | kept, horizon).trains_as_a)))


def _examine(trials: Trials, found: Undone, so_far: Undone, undone: Undone, horizon: int | None) -> list[Guilty]:
    """Tell one search's edits apart. `so_far` was undone by its end, and `undone` in the very end."""
    guilty = []
    for edits in _standing_alone(trials, found, so_far, horizon):
        applied = trials.outcome(so_far.difference(edits), horizon)
        if applied.diagnosis is None:
            guilty.append(Guilty(edits, "inseparable", [], None, None))
            continue
        causes = trials.outcome(Undone(), None).causes if undone == Undone(edits) else applied.causes
        own = Guilty(edits, "alone", causes, applied.step, undone.difference(edits))
        guilty += _with_accomplices(trials, own, undone, horizon)

    if inseparable := _edits(own.edits for own in guilty if own.role == "inseparable"):
        applied = trials.outcome(so_far - inseparable, horizon)
        if applied.trains_as_a is False:
            causes = trials.outcome(Undone(), None).causes if undone == inseparable else applied.causes
            as_one = Guilty((), "inseparable", causes, applied.step, undone - inseparable)
            guilty = [replace(as_one, edits=own.edits) if own.role == "inseparable" else own for own in guilty]
    return guilty


def _standing_alone(trials: Trials, found: Undone, so_far: Undone, horizon: int | None) -> list[Change]:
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


def _with_accomplices(trials: Trials, own: Guilty, undone: Undone, horizon: int | None) -> list[Guilty]:
    """Undoing a culprit is enough, but it may act only through changes that were left in. Try it on A by itself."""
    others = [rest for change in trials.changes.all if (rest := tuple(e for e in change if e not in undone))]
    assert own.isolated is not None
    alone = own.isolated | _edits(others)

    def acts_with(edits: Undone) -> bool | None:
        same = trials.outcome(alone - edits, horizon).trains_as_a
        return None if same is None else not same

    if not others or acts_with(Undone()):
        return [own]
    if acts_with(Undone()) is None:
        # It needs other lines to run at all. Those that diff holds responsible share the blame; an import does not.
        named = [edit for edit in _edits(others) if _is_named(edit, own.causes)]
        needed = [edit for edit in named if trials.outcome(own.isolated | {edit}, horizon).trains_as_a is not False]
        shares = {edit: [cause for cause in own.causes if _is_named(edit, [cause])] for edit in needed}
        unshared = [cause for cause in own.causes if not any(cause in share for share in shares.values())]
        accomplices = [Guilty((edit,), "together", share, own.step, undone) for edit, share in shares.items()]
        return [replace(own, causes=unshared or own.causes), *accomplices]

    hunks = minimise(others, lambda kept: acts_with(_edits(kept)))
    lines = Undone(minimise([edit for hunk in hunks for edit in hunk], lambda kept: bool(acts_with(kept))))
    partners = [(edit,) for edit in lines if acts_with(lines - {edit}) is False]
    return [replace(own, edits=edits, role="together") for edits in (own.edits, *partners)]


def _is_named(edit: Edit, causes: Sequence[Cause]) -> bool:
    """Whether diff points at this line. It goes by the text, as a mixture numbers its lines otherwise."""
    texts = {text.strip() for text in (edit.a, edit.b) if text and text.strip()}
    lines = [line for cause in causes for line in cause.lines if line.text.strip() in texts]
    return edit.file is not None and any(line.side == "A" or _file_of(line.where) == edit.file.name for line in lines)


def _file_of(location: str) -> str:
    return Path(own_line(location).rpartition(":")[0]).name


def _edits(changes: Iterable[Change]) -> Undone:
    return Undone(edit for change in changes for edit in change)
