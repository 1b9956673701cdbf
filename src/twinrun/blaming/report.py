"""What `twinrun blame` says."""

import math
import os
import shlex
import textwrap
from pathlib import Path

from twinrun.blaming.findings import Blame, Culprit
from twinrun.checkout.evidence import caveats
from twinrun.common.files import to_json, write_text
from twinrun.common.page import save_page
from twinrun.common.text import paragraph, printable, shortened
from twinrun.comparing.statistics import Scale

_MOST_LINES = 8  # of each side of a culprit
_ROLES = {
    "alone": "",
    "together": "It acts only together with another culprit.",
    "inseparable": "B does not run with it unless the other culprits stay too, so no trial can judge it alone.",
}


def finding(blame: Blame) -> str:
    """The verdict, and at once what it does not cover."""
    # Where a culprit was found, what both sides read matters only if it may have kept a change from running.
    reads = blame.untracked_reads if blame.verdict == "harmless" or blame.not_run else []
    return " ".join([_verdict(blame), *caveats(blame.not_run, reads)])


def _verdict(blame: Blame) -> str:
    changes = f"{blame.changes:,} change{'s' * (blame.changes != 1)}"
    how = "but for rounding" if blame.rounding else "bit for bit"
    reach = f"for {'all' if blame.complete else 'the first'} {blame.steps_verified:,} updates"
    reach = reach if blame.steps_verified else "though neither makes an update"
    reach += "" if blame.complete else ", where a limit stopped the runs"
    if blame.verdict == "unseeded":
        return "A does not train as its own rerun does, so no trial can prove anything. Seed it, and try again."
    if blame.verdict == "outside":
        return f"No line is to blame: with all {changes} undone, B still does not train as A does."
    if blame.verdict == "harmless":
        among = ", none that ran" if blame.not_run else ", none"
        return f"Of {changes}{among} alters training or its results: B trains as A does, {how}, {reach}."
    count = len(blame.culprits)
    culprits, them = ("1 culprit", "it") if count == 1 else (f"{count} culprits", "them")
    return f"{culprits} among {changes}. With {them} undone, B was run again and trained as A does, {how}, {reach}."


def title(culprit: Culprit) -> str:
    kind = "" if culprit.kind == "hunk" else f"{culprit.kind} "
    commit = f", from commit {culprit.commit}" if culprit.commit else ""
    part = " (of the evaluation)" if culprit.of_evaluation else ""
    return f"{kind}{culprit.where}{commit}{part}"


def old_and_new(culprit: Culprit) -> list[str]:
    sides = [(sign, line) for sign, text in (("-", culprit.a), ("+", culprit.b)) for line in _first_lines(text)]
    lines = textwrap.dedent("\n".join(line for _, line in sides)).split("\n")
    return [f"{sign} {shortened(line, 200)}" for (sign, _), line in zip(sides, lines, strict=False)]


def explanation(culprit: Culprit, scale: Scale | None) -> list[str]:
    sentences = [*culprit.messages, _ROLES[culprit.role]]
    if culprit.causes:
        sentences[len(culprit.messages) - 1] += f" [{', '.join(culprit.causes)}]"
    if (effect := culprit.effect) and scale:
        change, low, high = (f"{x:+.1%}" if scale.ratios else f"{x:+.3g}" for x in (effect.change, *effect.interval))
        spread = f"changes the score by {change} ({low} to {high})" if effect.change else "changed no seed's score"
        sentences.append(f"Applied to A, it {spread}: {effect.verdict}.")
    return [sentence for sentence in sentences if sentence]


def next_steps(blame: Blame) -> list[str]:
    steps = [shlex.join(_apply_command(blame.patch, blame.patch_root or "."))] if blame.patch else []
    for culprit in (culprit for culprit in blame.culprits if culprit.kind != "hunk"):
        value = f"{culprit.where}={culprit.a}" if culprit.kind == "environment" else culprit.a
        steps.append(f"drop {culprit.where}" if culprit.a is None else f"use {value}")
    return steps


def _apply_command(patch: str, root: str) -> list[str]:
    """In another folder than the patch's root, `git apply` would skip the files outside it, and report success."""
    if Path(root).resolve() == Path.cwd():
        return ["git", "apply", patch]
    return ["git", "-C", os.path.relpath(root), "apply", os.path.relpath(patch, root)]


def effort(blame: Blame) -> str:
    undecided = f"; {blame.undecided:,} mixture{'s' * (blame.undecided != 1)} did not run" * bool(blame.undecided)
    reruns = f" and {blame.reruns:,} rerun{'s' * (blame.reruns != 1)} to explain them" * bool(blame.reruns)
    return f"{blame.trials:,} trials{reruns} in {math.ceil(blame.seconds):,} s{undecided}."


def describe_blame(blame: Blame) -> str:
    blocks = [paragraph(finding(blame))]
    for number, culprit in enumerate(blame.culprits, 1):
        lines = [
            f"{number}. {printable(title(culprit))}",
            *(f"     {printable(line)}" for line in old_and_new(culprit)),
        ]
        blocks.append(
            "\n".join([*lines, *(paragraph(sentence, "   ") for sentence in explanation(culprit, blame.scale))])
        )
    if blame.notes:
        blocks.append("\n".join(paragraph(note, "note: ") for note in blame.notes))
    undo = [f"To undo: {printable(step)}" for step in next_steps(blame)]
    return "\n\n".join([*blocks, "\n".join([*undo, f"{effort(blame)} Report: {blame.folder}/report.html"])])


def _first_lines(text: str | None) -> list[str]:
    lines = (text or "").splitlines()
    return (
        lines if len(lines) <= _MOST_LINES else [*lines[: _MOST_LINES - 1], f"... {len(lines) - _MOST_LINES + 1} more"]
    )


def save_blame(found: Blame) -> None:
    write_text(Path(found.folder, "blame.json"), to_json(found))
    save_page(
        Path(found.folder),
        b"",
        command="blame",
        verdict=found.verdict,
        answer=[finding(found)],
        sides=zip("AB", found.sides, strict=True),
        culprits=[(title(c), old_and_new(c), explanation(c, found.scale)) for c in found.culprits],
        undo=next_steps(found),
        time_sentence=effort(found),
        warnings=found.notes,
    )
