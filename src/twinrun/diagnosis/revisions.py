"""What the answer says of the changes between two git revisions."""

from dataclasses import replace

from twinrun.checkout.evidence import Evidence, caveats
from twinrun.diagnosis.findings import Cause, Diagnosis, Hunk, Line


def with_changes(diagnosis: Diagnosis, evidence: Evidence) -> Diagnosis:
    """List the hunks between two revisions. If the runs agree, say what that leaves untested."""
    hunks = [Hunk(evidence.changes.where(hunk), evidence.ran(hunk)) for hunk in evidence.changes.hunks]
    hunks.sort(key=lambda hunk: (True, None, False).index(hunk.ran))
    untested = caveats([hunk.where for hunk in hunks if hunk.ran is False], evidence.untracked_reads())
    if diagnosis.verdict != "different":
        return replace(diagnosis, changes=hunks, notes=[*diagnosis.notes, *untested])
    return replace(diagnosis, changes=hunks, causes=_with_sole_hunk(diagnosis.causes, evidence))


def _with_sole_hunk(causes: list[Cause], evidence: Evidence) -> list[Cause]:
    """Only a changed hunk that ran can have parted the runs. Unlike a tape, the evidence covers every process."""
    suspects = [hunk for hunk in evidence.changes.hunks if evidence.ran(hunk)]
    if len(suspects) != 1 or not causes or causes[0].kind == "unseeded":
        return causes
    where = evidence.changes.where(suspects[0])
    file = where.rpartition(":")[0]
    lines = causes[0].lines
    changed = {f"{file}:{edit.lines[side]}" for edit in suspects[0] for side in (0, 1)}
    if changed.intersection(causes[0].where):
        return causes
    text = next((edit.b.strip() for edit in suspects[0] if edit.b and edit.b.strip()), "")
    first = next((number for number, line in enumerate(lines) if line.side == "B"), -1)
    lines = [*lines[: first + 1], Line("B", where, text), *lines[first + 1 :]]
    return [replace(causes[0], lines=lines, where=[line.where for line in lines]), *causes[1:]]
