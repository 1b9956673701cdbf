"""Run the two sides of a diff: plainly, in lockstep, on tape, or with shadows. Keep account of the time that takes."""

import shutil
import threading
import time
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from twinrun.common.cores import available_cores
from twinrun.diagnosis import lockstep
from twinrun.diagnosis.by_value.explain import Comparison
from twinrun.diagnosis.by_value.transplant import Transplants
from twinrun.diagnosis.pair import Pair
from twinrun.diagnosis.progress import Progress
from twinrun.diagnosis.repeatability import is_exact_repeat
from twinrun.diagnosis.resumption import continued, offset_of
from twinrun.diagnosis.screening import Sums
from twinrun.diagnosis.side_by_side import has_room_for_both, side_by_side
from twinrun.diagnosis.sources import Source, TraceSource
from twinrun.diagnosis.windows import Window, windows_of
from twinrun.errors import TwinrunError
from twinrun.recording.options import Options
from twinrun.recording.records import UNTRAINED_FILE
from twinrun.recording.tape import Tape
from twinrun.recording.trace import Trace

Result = TypeVar("Result")
# Reruns that only sharpen an answer may take this share of the first runs' time, or else so many seconds.
_SHARE_FOR_RERUNS = 0.4
_SECONDS_FOR_RERUNS = 60
_FEW_MOMENTS = 30  # a script with no more results and calls of models is taped from its start at once
_FIRST_GAP = 3  # a tape of a later step leaves some steps out
# These may be large, and hold the user's data.
_SCRATCH = ("guide*.json", "transplants.npz", "[ab]-*/**/tape.*", "[ab]-*/checkpoints.bin", f"[ab]-*/{UNTRAINED_FILE}")


@dataclass(frozen=True)
class _Taped:
    a: Tape
    b: Tape
    options: dict[str, Options]  # with which each side's run can be repeated


@dataclass(frozen=True)
class _Lens:
    """What a pair of tapes shows beyond the usual."""

    unfused: bool = False
    watches_writes: bool = False
    windows: tuple[Window, Window] | None = None

    @property
    def words(self) -> dict[str, bool]:
        return {"unfused": self.unfused, "writes": self.watches_writes, "window": bool(self.windows)}

    def applied(self, name: str, options: Options) -> Options:
        window = self.windows["AB".index(name)] if self.windows else ()
        return replace(options, unfused=self.unfused, watches_writes=self.watches_writes, window=list(window))


class Reruns:
    def __init__(self, sources: dict[str, Source], folder: Path, options: Options, say: Callable[[str], None]) -> None:
        self.sources = sources
        self.folder = folder
        self.options = options
        self.say = say
        self.traces: dict[str, Trace] = {}  # as they are compared
        self.seconds: dict[str, float] = {}  # of each side's first run
        self.notes: list[str] = []
        self.is_interrupted = False
        self.offset = 0
        self.has_format_1 = False
        self.rescaled = False  # the gradients are in other units, and so are the optimizers' averages
        self._has_drifted = False
        self._spent = 0.0
        self._surveys: dict[str, Tape] = {}  # with the moments of a side that never trains
        self._cancel = threading.Event()
        self._purposes: set[str] = set()
        self._tapes: dict[str, tuple[Tape, Trace] | None] = {}
        self._taped: dict[tuple[int, _Lens], _Taped | None] = {}

    def first(self, shows_progress: bool) -> tuple[Trace, Trace]:
        """Record both sides in full, and return their traces as they were run."""
        recorded: dict[str, Trace] = {}
        for name, source in self.sources.items():
            # B is about to load its libraries too. That counts as its time only if it never trains.
            if name == "B" and recorded["A"].steps and available_cores() > 1:
                for own in self.sources.values():
                    own.prepare_reruns()
            if source.command:
                self.say(f"running {name}: {source.text}")
            started = time.monotonic()
            progress = Progress(self.folder / name.lower(), self.options.max_steps, recorded.get("A"))
            with progress.shown() if shows_progress and source.command else nullcontext():
                recorded[name] = source.trace(self.folder / name.lower(), self.options)
            self.is_interrupted |= progress.is_interrupted
            self.seconds[name] = time.monotonic() - started
        self.has_format_1 = any(trace.format == 1 for trace in recorded.values())
        self.offset = offset_of(Pair(recorded["A"], recorded["B"]))
        for name, trace in recorded.items():
            self.traces[name] = self._lined_up(name, trace)
        return recorded["A"], recorded["B"]

    def give_up(self) -> None:
        """Make no more runs. Each side is then like a saved trace."""
        self.is_interrupted = True
        self.sources = {name: TraceSource(source.text, self.traces[name]) for name, source in self.sources.items()}
        self.notes.append(
            "Ctrl-C stopped the diff. This answer rests on the records so far, and no rerun has tested it."
        )

    def pair(self) -> Pair:
        return Pair(self.traces["A"], self.traces["B"], has_tapes=self.can_tape)

    def clean_up(self) -> None:
        for pattern in _SCRATCH:
            for path in self.folder.glob(pattern):
                path.unlink()

    def has_time(self, names: str, step: int, purpose: str) -> bool:
        """Whether reruns up to a step are worth their time. If not, the answer says what was left undone."""
        needed = sum(self.seconds[name] * min(step / (len(self.traces[name].steps) or 1), 1) for name in names)
        if self._spent + needed <= max(_SHARE_FOR_RERUNS * sum(self.seconds.values()), _SECONDS_FOR_RERUNS):
            return True
        self.notes.append(f"To save about {needed:,.0f} s, a rerun was skipped that would {purpose}.")
        return False

    @property
    def can_tape(self) -> bool:
        """A tape is of one rank. So the ranks of both sides must be alike."""
        can_run = all(source.command and self.traces[name].sources for name, source in self.sources.items())
        return can_run and Pair(self.traces["A"], self.traces["B"]).has_like_ranks

    @property
    def can_shadow(self) -> bool:
        """Shadows do not follow a value from one rank to another."""
        return self.can_tape and self.traces["A"].ranks == 1

    # Without a tape.

    def again(self, depth: int, snapshots: list[int], step: int) -> dict[str, Trace]:
        """Repeat each side that can be run. If its tape of `step` gives the same bits, that run serves for both."""
        is_compiled = any(program.compiled for trace in self.traces.values() for program in trace.programs)
        may_be_long = any(
            not trace.steps and trace.ending.model_calls + len(trace.results.entries) > _FEW_MOMENTS
            for trace in self.traces.values()
        )
        is_taped = self.can_tape and not (is_compiled or may_be_long or self._parts_before(step))

        def repeat(name: str) -> Trace | None:
            if not self.sources[name].command:
                return None
            limits = self._limited(name, depth and max(depth, step), snapshots)
            if is_taped:
                taping = self._taping(name, step, self.can_shadow)
                options = replace(taping, max_steps=limits.max_steps, snapshots=limits.snapshots)
                found = self._tape(name, f"tape-{step}", options, "on tape", is_needed=True)
                if found and is_exact_repeat(self.traces[name], found[1]):
                    return found[1]
            trace = self._run(name, "rerun", replace(limits, notes_moments=may_be_long), "again")
            if may_be_long:
                self._surveys[name] = trace.results
            return trace

        return {name: trace for name, trace in zip("AB", self._for_both(repeat), strict=True) if trace}

    def with_files(self, watched: dict[str, list[str]]) -> dict[str, Trace]:
        """Repeat each side that can be run, keep its files, and note which lines write those that are watched."""

        def repeat(name: str) -> Trace | None:
            options = replace(self.options, keeps_files=True, watched_files=watched[name])
            how = "again, for what it writes and prints"
            return self._run(name, "files", options, how, is_needed=True) if self.sources[name].command else None

        try:
            return {name: trace for name, trace in zip("AB", self._for_both(repeat), strict=True) if trace}
        except TwinrunError as error:
            self.notes.append(f"A rerun for the written files failed: {error}")
            return {}

    def timed(self, name: str, depth: int) -> Trace:
        number = 1 + sum(own.startswith(f"{name.lower()}-timing") for own in self._purposes)
        return self._run(name, f"timing-{number}", self._limited(name, depth), "for its speed", is_needed=True)

    def with_same_hashes(self, name: str, depth: int) -> Trace:
        return self._run(name, "same-hashes", self._limited(name, depth), "with the same string hashes")

    def in_lockstep(self, snapshots: list[int]) -> Pair | None:
        """Run one side on the other's weights. Return None if that cannot be done."""
        names = "AB" if self.traces["A"].ending.sharded else "BA"  # a sharded run keeps no checkpoints to lead with
        follower = next((name for name in names if self.sources[name].command), None)
        if follower is None or self.offset:
            return None
        leader = "A" if follower == "B" else "B"
        limits = self._limited(leader, 0, snapshots)
        traces = dict(self.traces)
        if self.sources[leader].command and (interval := lockstep.interval_for(traces[leader], self.folder)):
            traces[leader] = self._run(
                leader, "lockstep", replace(limits, checkpoint_every=interval), "with checkpoints"
            )
        if (guide := self._guide(traces[leader], traces[follower])) is None:
            return None
        self._has_drifted = True
        traces[follower] = self._run(follower, "lockstep", replace(limits, guide=guide), f"in lockstep with {leader}")
        return Pair(traces["A"], traces["B"], in_lockstep=True, has_tapes=self.can_tape)

    def shadow_sums(self, first: int, last: int) -> tuple[list[Sums], list[Sums]]:
        """Return the sums of each side's shadows at each step from `first` on, for as long as that stays cheap."""

        def follow(name: str) -> list[Sums]:
            options = replace(self._limited(name, last), shadows_from=first, eager=True)
            found = self._tape(name, "shadows", options, "with float64 shadows", is_needed=True)
            return found[0].shadow_sums if found else []

        return self._for_both(follow)

    # On tape.

    def comparison(self, step: int, of_results: bool, lens: _Lens | None = None) -> Comparison | None:
        """Tape a step of both sides, with shadows if they can be had. The step after the last holds what follows."""
        lens = lens or _Lens()
        taped = self._both_tapes(step, lens)
        if taped is None:
            return None
        shown = step - 1 if of_results else step
        has_drifted = self._parts_before(step) or bool(lens.windows)
        comparison = Comparison.of(taped.a, taped.b, shown, of_results, self.pair().hidden_epsilon, has_drifted)
        comparison.rerun = lambda given: self._with_transplants(step, taped.options["B"], given)
        comparison.fetch = lambda serials: self._with_whole_values(step, taped.options["A"], serials)
        comparison.by_position = comparison.is_window = bool(lens.windows)
        return comparison

    def window(self) -> Comparison | None:
        """Tape two long runs that never train just where they part, if their moments show where that is."""
        if len(self._surveys) < 2 or not any(tape.outruns_a_tape for tape in self._surveys.values()):
            return None
        windows = windows_of(self._surveys["A"].moments, self._surveys["B"].moments)
        if windows is None or (comparison := self.comparison(1, True, _Lens(windows=windows))) is None:
            return None
        return self.sharpened(comparison, _Lens(windows=windows))

    def sharpened(self, comparison: Comparison, lens: _Lens | None = None) -> Comparison:
        """Tape the sides again wherever the first tapes do not reach the place at which they part."""
        step = comparison.step + comparison.of_results
        lens = lens or _Lens()

        def through(lens: _Lens) -> Comparison:
            if (sharper := self.comparison(step, comparison.of_results, lens)) is None:
                return comparison
            return replace(sharper, loss_differs=comparison.loss_differs, kept_differs=comparison.kept_differs)

        a, b = comparison.computed
        if (a.tape.cut_short or b.tape.cut_short) and (windows := windows_of(a.tape.moments, b.tape.moments)):
            lens = replace(lens, windows=windows)
            comparison = through(lens)
        if comparison.may_part_in_attention():
            lens = replace(lens, unfused=True)
            comparison = through(lens)
        is_unseen = step > _FIRST_GAP and comparison.parts_in_unseen_state()
        if is_unseen and self.has_time("AB", step, "find the line that last wrote a tensor"):
            comparison = through(replace(lens, watches_writes=True))
        return comparison

    def tape(self, name: str, step: int, again: bool = False) -> Tape | None:
        """Tape a step of one side by itself. With `again`, it is a run of its own, to hold against the usual one."""
        if not self.sources[name].command:
            return None
        purpose = f"tape-{step}-again" if again else f"tape-{step}"
        found = self._tape(name, purpose, self._taping(name, step, self.can_shadow), "on tape", is_needed=True)
        return found[0] if found else None

    def _both_tapes(self, step: int, lens: _Lens) -> _Taped | None:
        if (step, lens) not in self._taped:
            taped = self._tape_both(step, lens, shadows=True) if self.can_shadow else None
            self._taped[step, lens] = taped or self._tape_both(step, lens, shadows=False)
        return self._taped[step, lens]

    def _tape_both(self, step: int, lens: _Lens, shadows: bool) -> _Taped | None:
        """Once rounding has parted the weights, B begins the step from A's."""
        is_guided = self._parts_before(step) and (shadows or self._has_drifted) and not self.offset
        words = lens.words | {"led": is_guided, "plain": self.can_shadow and not shadows}
        purpose = "-".join([f"tape-{step}", *(word for word, applies in words.items() if applies)])
        options = {name: lens.applied(name, self._taping(name, step, shadows)) for name in "AB"}

        def tape(name: str) -> tuple[Tape, Trace] | None:
            return self._tape(name, purpose, options[name], "on tape", is_needed=lens == _Lens())

        if is_guided:
            interval = lockstep.interval_for(self.traces["A"], self.folder) if self._has_drifted else None
            options["A"] = replace(options["A"], checkpoint_every=interval or step - 1)
            if (leader := tape("A")) is None:
                return None
            options["B"] = replace(options["B"], guide=self._guide(leader[1], self.traces["B"]))
        first, second = self._for_both(tape)
        return _Taped(first[0], second[0], options) if first and second else None

    def _parts_before(self, step: int) -> bool:
        return step > (self.pair().first_other_bits or step)

    def _with_transplants(self, step: int, options: Options, given: Transplants) -> Tape | None:
        if self.traces["B"].ranks > 1 or len(self.traces["B"].tapes) > 1:
            return None
        if not self.has_time("B", step, "test a cause, by giving B the values of A"):
            return None
        file = self.folder.absolute() / "transplants.npz"
        arrays: dict[str, Any] = {str(serial): values for serial, values in given.items()}
        np.savez(file, **arrays)
        options = replace(options, transplants=str(file))
        return self._tape_once("B", "transplant", options, "with some of A's values")

    def _with_whole_values(self, step: int, options: Options, serials: list[int]) -> Tape | None:
        if self.traces["A"].ranks > 1 or not self.has_time("AB", step, "test a cause, by giving B the values of A"):
            return None
        options = replace(options, whole=serials, last_serial=max(serials), checkpoint_every=None)
        return self._tape_once("A", "values", options, "for some of its values in full")

    def _tape_once(self, name: str, purpose: str, options: Options, how: str) -> Tape | None:
        stem = f"{name.lower()}-{purpose}"
        number = 1 + sum(own.startswith(stem) for own in self._purposes)
        found = self._tape(name, f"{purpose}-{number}", options, how)
        del self._tapes[f"{stem}-{number}"]
        return found[0] if found else None

    def _taping(self, name: str, step: int, shadows: bool) -> Options:
        own_step = step - self._steps_before(name)
        limits = self._limited(name, step if self.traces[name].steps else 0)
        return replace(
            limits,
            tape=own_step,
            shadows_from=own_step if shadows else None,
            eager=True,
            notes_moments=not self.traces[name].steps,
            imports_torch="torch" not in self.traces[name].ending.environment,
        )

    def _tape(
        self, name: str, purpose: str, options: Options, how: str, is_needed: bool = False
    ) -> tuple[Tape, Trace] | None:
        key = f"{name.lower()}-{purpose}"
        if key not in self._tapes:
            self._tapes[key] = None
            try:
                trace = self._run(name, purpose, options, how, is_needed)
            except TwinrunError as error:  # the verdict stands without it
                self.notes.append(f"A rerun of {name} {how} failed: {error}")
                return None
            if trace.tapes:
                tape = Tape.load(trace.tapes[-1])
                self._tapes[key] = tape, trace
        return self._tapes[key]

    # What all reruns share.

    def _for_both(self, work: Callable[[str], Result]) -> tuple[Result, Result]:
        """Two runs may get in each other's way, as over a port. So what fails side by side is tried again in turn."""
        if has_room_for_both(self.traces.values()):
            notes = len(self.notes)
            known = set(self._purposes)
            with suppress(TwinrunError):
                results = side_by_side(work, self._cancel)
                if len(self.notes) == notes or all(self._tapes.get(key, True) for key in self._purposes - known):
                    return results
            del self.notes[notes:]
            for key in self._purposes - known:
                self._tapes.pop(key, None)
                shutil.rmtree(self.folder / key, ignore_errors=True)
        return work("A"), work("B")

    def _guide(self, leader: Trace, follower: Trace) -> str | None:
        path = self.folder.absolute() / f"guide-{leader.folder.name}.json"
        return str(path) if lockstep.write_guide(leader, follower, not self.rescaled, path) else None

    def _steps_before(self, name: str) -> int:
        return self.offset if name == "B" else 0

    def _limited(self, name: str, depth: int, snapshots: list[int] | None = None) -> Options:
        """`depth` is 0 for the whole run. Both count steps as A does."""
        before = self._steps_before(name)
        return replace(
            self.options,
            max_steps=max(depth - before, 1) if depth else self.options.max_steps,
            snapshots=[step - before for step in snapshots or ()],
        )

    def _run(self, name: str, purpose: str, options: Options, how: str, is_needed: bool = False) -> Trace:
        """A run that the verdict needs takes nothing from the time for sharpening it."""
        reach = f", to update {options.max_steps:,}" if options.max_steps else ""
        self.say(f"running {name} {how}{reach}")
        folder = self.folder / f"{name.lower()}-{purpose}"
        self._purposes.add(folder.name)
        started = time.monotonic()
        trace = self.sources[name].trace(folder, options, purpose == "same-hashes", self._cancel)
        if not is_needed:
            self._spent += time.monotonic() - started
        self.traces[name].sources |= trace.sources
        return self._lined_up(name, trace)

    def _lined_up(self, name: str, trace: Trace) -> Trace:
        if self.has_format_1:  # it has no step for an update that a GradScaler skipped
            trace = trace.without_skipped_steps()
        return continued(self.traces["A"], trace, self.offset) if name == "B" and self.offset else trace
