"""The course of a diff: record both sides, judge, and rerun as little as the open questions need."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

import numpy as np

from twinrun.diagnosis import lockstep, non_finite, timing
from twinrun.diagnosis.by_value.explain import Comparison
from twinrun.diagnosis.by_value.snapshots import coarse_tape
from twinrun.diagnosis.by_value.transplant import Transplants
from twinrun.diagnosis.findings import NonFinite, Timing
from twinrun.diagnosis.pair import Pair
from twinrun.diagnosis.repeatability import Repeat, depth_in_doubt, with_chance
from twinrun.diagnosis.resumption import continued, offset_of
from twinrun.diagnosis.sources import Source
from twinrun.diagnosis.taped import with_values
from twinrun.diagnosis.untrained import judge_printed, results_of, widest_gap
from twinrun.diagnosis.verdict import Judgement, coarse_comparison, judge
from twinrun.errors import TwinrunError
from twinrun.recording.options import Options
from twinrun.recording.tape import MOST_OPERATIONS, Tape
from twinrun.recording.trace import Trace

_FIRST_STEPS = 3  # every trace keeps these in full
# Reruns that only sharpen an answer may take this share of the first runs' time, or else so many seconds.
_SHARE_FOR_RERUNS, _SECONDS_FOR_RERUNS = 0.4, 60


@dataclass
class Findings:
    sources: tuple[Source, Source]
    recorded: tuple[Trace, Trace]  # as they were run
    pair: Pair  # as they were compared
    judgement: Judgement
    timing: tuple[Timing, Timing]
    repeatable: tuple[bool | None, bool | None]
    non_finite: tuple[NonFinite | None, NonFinite | None]
    offset: int
    drift: Literal["undone", "unsettled"] | None  # by a run in lockstep
    comparison: Comparison | None  # of the step at which the runs part
    folder: Path
    notes: list[str] = field(default_factory=list)


def investigate(a: Source, b: Source | None, folder: Path, options: Options, say: Callable[[str], None]) -> Findings:
    """Without `b`, compare `a` with its own rerun."""
    try:
        return _Investigation({"A": a, "B": b or a}, folder, options, say).run(alone=b is None)
    finally:  # these may be large, and hold the user's data
        for pattern in ("guide.json", "[ab]-lockstep/checkpoints.bin", "[ab]-t*/**/tape.*", "transplants.npz"):
            for path in folder.glob(pattern):
                path.unlink()


class _Investigation:
    def __init__(self, sources: dict[str, Source], folder: Path, options: Options, say: Callable[[str], None]) -> None:
        self.sources, self.folder, self.options, self.say = sources, folder, options, say
        self.traces: dict[str, Trace] = {}
        self.offset = 0
        self.has_format_1 = False
        self.notes: list[str] = []
        self.guides: dict[str, str] = {}  # for the side that is kept in lockstep
        self.tapes: dict[tuple[str, int], Tape | None] = {}
        self.seconds: dict[str, float] = {}  # of each side's first run
        self.rerun_seconds, self.transplants = 0.0, 0

    def run(self, alone: bool) -> Findings:
        recorded = self._run("A", "", self.options), self._run("B", "", self.options)
        self.has_format_1 = min(trace.format for trace in recorded) == 1
        self.offset, self.traces = offset_of(Pair(*recorded)), {"A": recorded[0]}
        self.traces = {"A": self._lined_up("A", recorded[0]), "B": self._lined_up("B", recorded[1])}
        judgement, repeats = self._judge_alone() if alone else self._judge()
        drift: Literal["undone", "unsettled"] | None = None
        if self._may_be_drift(judgement):
            settled = self._in_lockstep(judgement)
            judgement, drift = settled or judgement, "undone" if settled else "unsettled"
        comparison = None if alone or drift == "unsettled" else self._compare_values(judgement)
        if comparison:
            judgement = with_values(self._cleared_if_only_magnified(judgement, comparison), comparison)
        origin = self._origin_of_nan("A")
        origins = origin, origin if alone and judgement.verdict == "identical" else self._origin_of_nan("B")
        known = {repeat.name: repeat.repeatable for repeat in repeats}
        return Findings(
            (self.sources["A"], self.sources["B"]),
            recorded,
            self._pair(),
            judgement,
            self._time(recorded, alone),
            (known.get("A"), known.get("A" if alone else "B")),
            origins,
            self.offset,
            drift,
            comparison,
            self.folder,
            self.notes,
        )

    # The verdict, from the records.

    def _judge(self) -> tuple[Judgement, list[Repeat]]:
        judgement, repeats = judge(pair := self._pair()), []
        unclear, doubt = self._unclear_steps(pair, judgement), depth_in_doubt(pair, judgement.causes)
        if judgement.verdict == "rounding" and self._same_program(pair):  # so why is it not identical?
            doubt = max(pair.divergence_step or 0, _FIRST_STEPS)
        if doubt is None and not unclear:
            return judgement, []
        depth = 0 if doubt == 0 else max(doubt or 0, *unclear, 2)
        for name, source in self.sources.items():
            if source.command:
                again = self._run(name, "rerun", self._limited(name, depth, unclear), "again")
                repeats.append(self._repeat(name, again))
            else:
                repeats.append(Repeat(name, self.traces[name], None, []))
        judgement = judge(self._pair(), repeatable=all(repeat.repeatable is not False for repeat in repeats))
        return self._with_chance(judgement, repeats), repeats

    def _judge_alone(self) -> tuple[Judgement, list[Repeat]]:
        repeat = self._repeat("A", self.traces["B"])
        return self._with_chance(judge(self._pair(), repeatable=False), [repeat]), [repeat]

    def _with_chance(self, judgement: Judgement, repeats: list[Repeat]) -> Judgement:
        causes = with_chance(judgement.causes, repeats)
        return judgement if causes == judgement.causes else replace(judgement, verdict="different", facts=causes)

    def _repeat(self, name: str, again: Trace) -> Repeat:
        def with_same_hashes(depth: int) -> Trace:
            return self._run(name, "same-hashes", self._limited(name, depth, []), "with the same string hashes")

        return Repeat.of(name, self.traces[name], again, with_same_hashes)

    def _unclear_steps(self, pair: Pair, judgement: Judgement) -> list[int]:
        """Return the step at which the weights part, if no record says why and the traces have not kept it in full."""
        step = pair.divergence_step or 0
        is_explained = any(f.moves_weights and f.kind != "unexplained" and f.step <= step for f in judgement.causes)
        return [step] if step > _FIRST_STEPS and not is_explained else []

    def _same_program(self, pair: Pair) -> bool:
        if pair.divergence_step is None:
            return False
        step = max(pair.divergence_step, 1)
        texts = {program.text if (program := trace.program(step)) else None for trace in (pair.a, pair.b)}
        rules = {(trace.config(step).rule, trace.config(step).builtin, trace.ranks) for trace in (pair.a, pair.b)}
        return len(texts) == len(rules) == 1

    def _may_be_drift(self, judgement: Judgement) -> bool:
        parted, causes = self._pair().divergence_step, judgement.causes
        if parted is None or self.has_format_1 or any(fact.kind == "unseeded" for fact in causes):
            return False
        has_early_cause = any(fact.moves_weights and fact.step <= max(parted, 1) for fact in causes)
        return not has_early_cause and any(fact.by_drift and fact.step > parted for fact in causes)

    def _in_lockstep(self, judgement: Judgement) -> Judgement | None:
        """Judge one side against the other's rerun on its weights. Return None if that cannot be done."""
        names = "AB" if self.traces["A"].ending.sharded else "BA"  # a sharded run keeps no checkpoints to lead with
        follower = next((name for name in names if self.sources[name].command), None)
        if follower is None or self.offset:
            return None
        leader, steps = "A" if follower == "B" else "B", [judgement.mismatch.step] if judgement.mismatch else []
        limits = self._limited(leader, 0, steps)
        traces, guide = dict(self.traces), self.folder / "guide.json"
        if self.sources[leader].command and (interval := lockstep.interval_for(traces[leader], self.folder)):
            traces[leader] = self._run(
                leader, "lockstep", replace(limits, checkpoint_every=interval), "with checkpoints"
            )
        if not lockstep.write_guide(traces[leader], traces[follower], not judgement.rescaled, guide):
            return None
        self.guides[follower] = str(guide.absolute())
        guided = replace(limits, guide=self.guides[follower])
        traces[follower] = self._run(follower, "lockstep", guided, f"in lockstep with {leader}")
        settled = judge(Pair(traces["A"], traces["B"], in_lockstep=True))
        return replace(settled, verdict="rounding") if settled.verdict == "identical" else settled

    # The line, from the values.

    def _compare_values(self, judgement: Judgement) -> Comparison | None:
        """Tape the step at which the runs part; or what they compute after it, if training agrees or never happens."""
        pair, kinds = self._pair(), {fact.kind for fact in judgement.causes}
        if (
            "unseeded" in kinds
            or judgement.verdict == "identical"
            or (any(pair.counts) and not (kinds and pair.common))
        ):
            return None
        if pair.a.ranks != pair.b.ranks or pair.a.ending.sharded or pair.b.ending.sharded:
            return None  # a tape is of one rank, and has only a part of the batch or of the weights
        of_results = not pair.common or kinds == {"evaluation"}
        if of_results:
            shown = judgement.causes[0].step if pair.common else 0
            step = shown + 1
        else:
            steps = [fact.step for fact in judgement.causes if fact.moves_weights]
            step = shown = max(min(steps, default=1), pair.divergence_step or 0, 1)
        is_needed = not judgement.explained or "unexplained" in kinds
        can_run = all(source.command and self.traces[name].sources for name, source in self.sources.items())
        if can_run and (is_needed or self._has_time("AB", step)):
            a, b = self._tape("A", step), self._tape("B", step)
            if a and b:
                comparison = Comparison.of(a, b, shown, of_results, pair.hidden_epsilon)
                mismatch = judgement.mismatch
                comparison.loss_differs = mismatch is not None and (mismatch.step, mismatch.stage) == (step, "loss")
                comparison.rerun = lambda given, last_serial: self._with_transplants(step, given, last_serial)
                return comparison
        return None if of_results else coarse_comparison(pair, step)

    def _cleared_if_only_magnified(self, judgement: Judgement, comparison: Comparison) -> Judgement:
        """A result such as a mean near zero may differ widely, though the tensor that it comes from does not."""
        if self._pair().common or comparison.a.tape.cut_short or comparison.b.tape.cut_short:
            return judgement
        if comparison.parting() or not comparison.accounts_for(widest_gap(self._pair())):
            return judgement
        return Judgement(*judge_printed(self._pair(), identical=False))

    def _origin_of_nan(self, name: str) -> NonFinite | None:
        trace = self.traces[name]
        if not trace.steps:
            found = non_finite.origin(results_of(trace), 0)
            return found and (non_finite.origin(self._tape(name, 1) or Tape(), 0) or found)
        if (step := non_finite.first_step(trace)) is None:
            return None
        tape = self._tape(name, step) or coarse_tape(trace, step) or Tape()
        return non_finite.origin(tape, step) or non_finite.roughly(trace, step)

    def _tape(self, name: str, step: int) -> Tape | None:
        if (name, step) not in self.tapes and self.sources[name].command:
            tape = self.tapes[name, step] = self._taped_run(name, f"tape-{step}", self._taping(name, step), "on tape")
            if tape and tape.cut_short:
                self.notes.append(f"{name}'s values were compared over its first {MOST_OPERATIONS:,} operations only.")
        return self.tapes.get((name, step))

    def _with_transplants(self, step: int, given: Transplants, last_serial: int | None) -> Tape | None:
        if self.traces["B"].ranks > 1 or len(self.traces["B"].tapes) > 1 or not self._has_time("B", step):
            return None
        self.transplants += 1
        file = self.folder.absolute() / "transplants.npz"
        np.savez(file, allow_pickle=False, **{str(serial): values for serial, values in given.items()})
        options = replace(self._taping("B", step), transplants=str(file), last_serial=last_serial)
        return self._taped_run("B", f"transplant-{self.transplants}", options, "with some of A's values")

    def _taping(self, name: str, step: int) -> Options:
        limits = self._limited(name, step * bool(self.traces[name].steps), [step])
        return replace(limits, snapshots=[], tape=limits.snapshots[0], eager=True, guide=self.guides.get(name))

    def _taped_run(self, name: str, purpose: str, options: Options, how: str) -> Tape | None:
        try:
            folders = self._run(name, purpose, options, how).tapes
        except TwinrunError as error:  # the verdict stands without it
            self.notes.append(f"A rerun of {name} {how} failed: {error}")
            return None
        return Tape.load(folders[-1]) if folders else None

    def _has_time(self, names: str, step: int) -> bool:
        """Whether reruns up to a step are worth their time."""
        needed = sum(self.seconds[name] * min(step / (len(self.traces[name].steps) or 1), 1) for name in names)
        return self.rerun_seconds + needed <= max(_SHARE_FOR_RERUNS * sum(self.seconds.values()), _SECONDS_FOR_RERUNS)

    # Running.

    def _time(self, recorded: tuple[Trace, Trace], alone: bool) -> tuple[Timing, Timing]:
        if not (common := min(len(trace.steps) for trace in recorded)):
            return Timing(round(self.seconds["A"], 4), 0, 0, 0), Timing(round(self.seconds["B"], 4), 0, 0, 0)
        times = [timing.timing_of(trace, common) for trace in recorded]
        for side, (name, source) in enumerate(self.sources.items()):
            if source.command and not alone and timing.is_plainly_slower(times[side], times[1 - side]):
                self.say(f"running {name} under a profiler")
                with suppress(TwinrunError):  # the verdict stands without it
                    folder = self.folder / f"{name.lower()}-profile"
                    times[side] = timing.profiled(times[side], source, folder, self.options)
        return times[0], times[1]

    def _pair(self) -> Pair:
        return Pair(self.traces["A"], self.traces["B"])

    def _limited(self, name: str, depth: int, snapshots: list[int]) -> Options:
        """`depth` is 0 for the whole run. Both count steps as A does."""
        before = self.offset if name == "B" else 0
        return replace(
            self.options,
            max_steps=max(depth - before, 1) if depth else self.options.max_steps,
            snapshots=[step - before for step in snapshots],
        )

    def _run(self, name: str, purpose: str, options: Options, how: str = "") -> Trace:
        source, started = self.sources[name], time.monotonic()
        if source.command:
            reach = f", to update {options.max_steps:,}" if purpose and options.max_steps else ""
            self.say(f"running {name} {how}{reach}" if purpose else f"running {name}: {source.text}")
        trace = source.trace(self.folder / f"{name.lower()}-{purpose}".rstrip("-"), options, purpose == "same-hashes")
        if not purpose:
            self.seconds[name] = time.monotonic() - started
            return trace
        self.rerun_seconds += time.monotonic() - started
        self.traces[name].sources |= trace.sources
        return self._lined_up(name, trace)

    def _lined_up(self, name: str, trace: Trace) -> Trace:
        if self.has_format_1:  # it has no step for an update that a GradScaler skipped
            trace = trace.without_skipped_steps()
        return continued(self.traces["A"], trace, self.offset) if name == "B" and self.offset else trace
