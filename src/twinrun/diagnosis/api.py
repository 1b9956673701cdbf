"""`twinrun.diff`."""

from __future__ import annotations

import os
import shlex
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from twinrun.common.arguments import StrPath, as_texts
from twinrun.common.redaction import redacted
from twinrun.errors import TwinrunError
from twinrun.recording.options import limits_of

if TYPE_CHECKING:
    from twinrun.diagnosis.findings import Diagnosis
    from twinrun.diagnosis.investigate import Findings, Manner
    from twinrun.diagnosis.sources import Source
    from twinrun.recording.options import Options
    from twinrun.stored.findings import StoredDiagnosis
    from twinrun.training.runs import Run

_WRITTEN = ("[ab]", "[ab]-*", "diff.json", "report.html", "guide.json", "transplants.npz")


def diff(
    a: Run | StrPath | Callable[..., Any],
    b: Run | StrPath | Callable[..., Any] | None = None,
    *,
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    backward: bool = False,
    rev: str | None = None,
    out: StrPath | None = None,
    max_steps: int | None = None,
    timeout: float | None = None,
    python: StrPath | None = None,
    trust: bool = False,
    sandbox: bool = True,
    network: bool = False,
    say: Callable[[str], None] | None = None,
    attended: bool = False,
) -> Diagnosis | StoredDiagnosis:
    """Say why two runs differ. Each is a script, a notebook, a command, a run folder or a trace.

    With rev="OLD[..NEW]", the runs are one command at two git revisions. With neither that nor `b`, they are `a` and
    its own rerun. `say` is told of each run. With `attended`, a bar shows progress, and Ctrl-C gives the answer so far.

    Two modules, functions or ONNX files are called on `args` and `kwargs` in this process. With `backward`, their
    gradients count.
    """
    if callable(a) or callable(b) or (args and str(a).endswith(".onnx")):
        from twinrun.diagnosis.functions import diff_functions, is_callable_side

        if not (is_callable_side(a) and is_callable_side(b)) or rev or out or max_steps or timeout or python:
            raise TwinrunError("A module or a function goes with another, and takes only args, kwargs and backward.")
        if not isinstance(args, tuple | list):
            raise TwinrunError("args is a tuple of the arguments. For a single one, write args=(x,).")
        return diff_functions(a, b, args, dict(kwargs or {}), backward)
    if args or kwargs or backward:
        raise TwinrunError(
            "args, kwargs and backward are for two modules or functions. Give a script's in its command."
        )

    from twinrun.checkout.changes import Changes
    from twinrun.checkout.evidence import Evidence
    from twinrun.checkout.variant import at_revisions
    from twinrun.common.files import claim, discarded_if_interrupted, output_folder, require_absent
    from twinrun.diagnosis.investigate import Manner
    from twinrun.diagnosis.page import save_diff
    from twinrun.diagnosis.revisions import with_changes
    from twinrun.diagnosis.sources import TraceSource, parse_side, source_of
    from twinrun.isolation.runs import Isolation, Protection
    from twinrun.recording.command import find_python
    from twinrun.recording.warm import WarmStarts
    from twinrun.stored.sides import stored_pair

    if b is not None and rev is not None:
        raise TwinrunError("Give two sides, or one script or command with --rev.")
    limits, texts = limits_of(max_steps, timeout), as_texts([a] if b is None else [a, b])
    if rev is None and (stored := stored_pair(texts)):
        from twinrun.stored.api import diff_stored

        return diff_stored(*stored, out)
    python = find_python(python)
    variants = () if rev is None else at_revisions(texts[0], rev, python)
    parsed = [] if variants else [parse_side(text, trust, python) for text in texts]
    if len(parsed) == 1 and isinstance(parsed[0], TraceSource):
        raise TwinrunError(f"{texts[0]} is a trace, which cannot be run again. Give its script, or a second side.")
    protection = Protection(sandbox=sandbox, network=network)
    with (
        claim(output_folder(out, "diff"), lambda folder: require_absent(folder, _WRITTEN)) as folder,
        discarded_if_interrupted(folder, "[ab]", "[ab]-*"),
        closing(WarmStarts()) as starter,
    ):
        isolation = Isolation(folder, protection, may_be_users=True)
        sides: list[Source] = []
        if variants:
            evidence = Evidence(Changes(*variants), isolation, starter)
            sides += evidence.sides
        for side in parsed:
            sides.append(source_of(side, isolation, starter, after=folder / "a" if sides else None))
        manner = Manner(say=say or (lambda text: None), is_attended=attended)
        diagnosis, found = diagnose(sides[0], next(iter(sides[1:]), None), folder, limits, manner)
        diagnosis = replace(diagnosis, notes=[*diagnosis.notes, *isolation.notes])
        if variants:
            diagnosis = with_changes(diagnosis, evidence)
        flags = [*(["--rev", rev] if rev else []), *(["--python", python] if python else []), *protection.flags]
        if flags and diagnosis.next_step:
            start = ["twinrun", "compare", *texts] if rev else shlex.split(diagnosis.next_step)
            diagnosis = replace(diagnosis, next_step=shlex.join([*start, *flags]))
        if len(sides) == 2:
            diagnosis = _with_advice_to_blame(diagnosis, [*texts, *flags])
        diagnosis = redacted(diagnosis)
        save_diff(diagnosis, found)
    return diagnosis


def diagnose(a: Source, b: Source | None, folder: Path, limits: Options, manner: Manner) -> tuple[Diagnosis, Findings]:
    from twinrun.diagnosis.answer import answer
    from twinrun.diagnosis.investigate import investigate

    found = investigate(a, b, folder, limits, manner)
    return answer(found), found


def _with_advice_to_blame(diagnosis: Diagnosis, arguments: list[str]) -> Diagnosis:
    """Blame needs commands, where diff also takes folders."""
    is_open = any(
        cause.kind == "unexplained" or (cause.operation and not cause.confirmed) for cause in diagnosis.causes
    )
    if not is_open or any(map(os.path.isdir, arguments[:2])):
        return diagnosis
    advice = f"To find the line by experiment: {shlex.join(['twinrun', 'blame', *arguments])}"
    return replace(diagnosis, notes=[*diagnosis.notes, advice])
