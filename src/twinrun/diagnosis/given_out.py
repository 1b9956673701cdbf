"""What scripts write and print is a result too. Compare their files, and their words.

A file may hold a time, and a line may print a random name. So a difference counts only if each side repeats its own.
"""

import calendar
import re
import shutil
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from twinrun.diagnosis import tolerances
from twinrun.diagnosis.facts import Fact, both
from twinrun.diagnosis.findings import WrittenPair
from twinrun.diagnosis.pair import Pair
from twinrun.diagnosis.reruns import Reruns
from twinrun.diagnosis.shadowed_steps import Settled
from twinrun.diagnosis.sources import RunSource
from twinrun.errors import listing
from twinrun.isolation.enclosure import kept_files
from twinrun.recording.records import Words
from twinrun.recording.trace import FILES, Trace

if TYPE_CHECKING:
    from twinrun.stored.written import FilePair, WrittenFiles

_DATES = {*calendar.day_abbr, *calendar.day_name, *calendar.month_abbr, *calendar.month_name}
_MOST_VALUES = 0.5  # of a file that may drift, once rounding has parted the weights
Said = dict[tuple[str, ...], list[Words]]  # by the text of the lines that print them


@dataclass
class GivenOut:
    facts: list[Fact] = field(default_factory=list)  # none if the runs are known to differ anyway
    files: list[WrittenPair] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def compare_given_out(reruns: Reruns, settled: Settled) -> GivenOut:
    pair = reruns.pair()
    if not (pair.a.complete and pair.b.complete) or reruns.offset:
        return GivenOut()
    rounding = _rounding(pair, settled)
    has_own_files = any(isinstance(source, RunSource) for source in reruns.sources.values())
    written = None if has_own_files else _compare_files(pair.a, pair.b, rounding)
    found = GivenOut(
        files=[WrittenPair(own.paths, own.verdict, own.message) for own in written.pairs] if written else []
    )
    if settled.judgement.verdict == "different":
        return found

    has_drifted = pair.divergence_step is not None
    files = [own for own in written.pairs if own.verdict == "different"] if written else []
    if has_drifted:
        drifting = [own for own in files if settled.drift or own.share <= _MOST_VALUES]
        files = [own for own in files if own not in drifting]
        found.notes += [f"{_names(own)} differs, which rounding may have grown to. {own.message}" for own in drifting]
    words = [] if has_drifted else list(_other_words(pair.a, pair.b))
    if files or words:
        _confirm(found, reruns, files, words, rounding)
    if not found.facts:
        found.notes += _one_sided(written) if written else []
    return found


def _confirm(
    found: GivenOut, reruns: Reruns, files: list["FilePair"], words: list[tuple[Words, Words]], rounding: float
) -> None:
    pair = reruns.pair()
    watched = {
        name: [_users_path(trace, own.paths[side]) for own in files] for side, (name, trace) in enumerate(pair.sides)
    }
    agains = reruns.with_files(watched)
    unsteady_files: set[tuple[str, str]] = set()
    unsteady_lines: set[tuple[str, ...]] = set()
    for name, again in agains.items():
        itself = _compare_files(reruns.traces[name], again, rounding)
        unsteady_files |= {
            (name, own.paths[0]) for own in (itself.pairs if itself else ()) if own.verdict == "different"
        }
        unsteady_lines |= {tuple(first.calls) for first, _ in _other_words(reruns.traces[name], again)}
        shutil.rmtree(again.folder / FILES, ignore_errors=True)

    agreement = "Training agrees" if pair.common else "The results agree"
    for number, own in enumerate(files):
        if unsteady_files.intersection(zip("AB", own.paths, strict=True)):
            found.notes.append(f"{_names(own)} changes from run to run, so it does not count. {own.message}")
            continue
        lines = [_writer(agains.get(name), watched[name][number]) for name in "AB"]
        message = f"{agreement}, but the runs write other values to {_names(own)}. {own.message}"
        found.facts.append(Fact("evaluation", pair.common, message, both(*lines), own.paths, moves_weights=False))
    for a, b in words:
        if tuple(a.calls) not in unsteady_lines:
            message = f"{agreement}, but the same line prints {b.text!r} in B, and {a.text!r} in A."
            places = both(a.location, b.location)
            found.facts.append(Fact("evaluation", pair.common, message, places, (a.text, b.text), moves_weights=False))


def _rounding(pair: Pair, settled: Settled) -> float:
    """Return how far apart rounding may put what the runs write."""
    if settled.judgement.verdict == "identical":
        return 0.0
    if pair.divergence_step is not None and pair.common:
        return max(tolerances.DRIFTED, pair.precision(pair.common).score)
    measured = max(settled.measurement.gap, *settled.measurement.errors) if settled.measurement else 0.0
    return tolerances.ROW * max(measured, settled.blind_spot)


def _compare_files(a: Trace, b: Trace, rounding: float) -> "WrittenFiles | None":
    """Return None if the files of one run were not kept, or if there are none."""
    folders = a.folder.absolute() / FILES, b.folder.absolute() / FILES
    of_a, of_b = (_kept_names(trace) for trace in (a, b))
    if not (all(map(Path.is_dir, folders)) and (of_a or of_b)):
        return None
    from twinrun.stored.written import compare_written  # it imports torch

    return compare_written(folders, (list(of_a), list(of_b)), rounding)


def _kept_names(trace: Trace) -> dict[str, Path]:
    top = trace.folder.absolute() / FILES
    return {real.relative_to(top).as_posix(): path for path, real in kept_files(trace.folder).items()}


def _users_path(trace: Trace, name: str) -> str:
    return str(_kept_names(trace)[name])


def _writer(again: Trace | None, path: str) -> str:
    return next((write.location for write in reversed(again.writes) if write.path == path), "") if again else ""


def _names(files: "FilePair") -> str:
    a, b = files.paths
    return a if a == b else f"{a} and {b}"


def _one_sided(written: "WrittenFiles") -> Iterator[str]:
    for side, names in zip("AB", written.only, strict=True):
        if names:
            yield f"Only {side} wrote {listing(names, 3)}, so that was compared with nothing."
    yield from (f"In {_names(own)}: {own.aside}" for own in written.pairs if own.aside)
    yield from (f"{own.paths[1]} differs from A's, and was not compared. {own.reason}" for own in written.not_compared)


def _other_words(a: Trace, b: Trace) -> Iterator[tuple[Words, Words]]:
    """Yield the first words in which each line that both sides share prints others. A command's own are settings."""
    given = _DATES | set(re.findall(r"[^\W\d]+(?:[-'][^\W\d]+)*|[^\W\d_]+", f"{a.command} {b.command}"))
    of_b = _said(b)
    for calls, own in _said(a).items():
        for first, second in zip(own, of_b.get(calls, ()), strict=False):
            if [word for word in first.words if word not in given] != [
                word for word in second.words if word not in given
            ]:
                yield first, second
                break


def _said(trace: Trace) -> Said:
    said: Said = defaultdict(list)
    for words in trace.words:
        said[tuple(words.calls)].append(words)
    return said
