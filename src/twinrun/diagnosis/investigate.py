"""The course of a diff: record both sides, judge, and rerun as little as the open questions need."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from twinrun.diagnosis import facts, lockstep, non_finite, timing
from twinrun.diagnosis.findings import Timing
from twinrun.diagnosis.pair import Pair
from twinrun.diagnosis.repeatability import Repeat, depth_in_doubt, with_chance
from twinrun.diagnosis.resumption import continued, offset_of
from twinrun.diagnosis.sources import Source
from twinrun.diagnosis.verdict import Judgement, judge
from twinrun.errors import TwinrunError
from twinrun.recording.options import Options
from twinrun.recording.trace import Trace

_FIRST_STEPS = 3
# What drift alone can bring about, once rounding has parted the weights.
_BY_DRIFT = (
    facts.OtherScore,
    facts.OtherStatistics,
    facts.OtherCopies,
    facts.WeightEdit,
    facts.RateFollowsScore,
    facts.OtherExperience,
)


@dataclass
class Findings:
    sources: tuple[Source, Source]
    recorded: tuple[Trace, Trace]  # as they were run
    pair: Pair  # as they were compared
    judgement: Judgement
    timing: tuple[Timing, Timing]
    repeatable: tuple[bool | None, bool | None]
    offset: int
    drift: Literal["undone", "unsettled"] | None  # by a run in lockstep
    folder: Path


def investigate(a: Source, b: Source | None, folder: Path, options: Options, say: Callable[[str], None]) -> Findings:
    """Without `b`, compare `a` with its own rerun."""
    return _Investigation({"A": a, "B": b or a}, folder, options, say).conduct(alone=b is None)


class _Investigation:
    def __init__(self, sources: dict[str, Source], folder: Path, options: Options, say: Callable[[str], None]) -> None:
        self.sources, self.folder, self.options, self.say = sources, folder, options, say
        self.traces: dict[str, Trace] = {}
        self.offset = 0
        self.released = False  # a side is a trace of format 1

    def conduct(self, alone: bool) -> Findings:
        recorded = self._run("A", "", self.options), self._run("B", "", self.options)
        self.released = min(trace.format for trace in recorded) == 1
        self.offset, self.traces = offset_of(Pair(*recorded)), {"A": recorded[0]}
        self.traces = {"A": self._lined_up("A", recorded[0]), "B": self._lined_up("B", recorded[1])}
        judgement, repeats = self._judge_alone() if alone else self._judge()
        drift: Literal["undone", "unsettled"] | None = None
        if self._may_be_drift(judgement):
            settled = self._in_lockstep(judgement)
            judgement, drift = settled or judgement, "undone" if settled else "unsettled"
        pair, known = self._pair(), {repeat.name: repeat.repeatable for repeat in repeats}
        repeatable = known.get("A"), known.get("A" if alone else "B")
        times = self._time(recorded, alone)
        sources = self.sources["A"], self.sources["B"]
        return Findings(sources, recorded, pair, judgement, times, repeatable, self.offset, drift, self.folder)

    def _judge(self) -> tuple[Judgement, list[Repeat]]:
        judgement, repeats = judge(pair := self._pair()), []
        unclear = self._unclear_steps(pair, judgement)
        if pair.divergence_step is not None and self._look_into_compiled_code():
            judgement = judge(pair := self._pair())
        doubt = depth_in_doubt(pair, judgement.causes)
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
        if (step := non_finite.first_step(self.traces["A"]) or 0) > _FIRST_STEPS and repeat.repeatable:
            self.traces["A"].adopt(self._run("A", "rerun", self._limited("A", step, [step]), "again"))
        return self._with_chance(judge(self._pair(), repeatable=False), [repeat]), [repeat]

    def _with_chance(self, judgement: Judgement, repeats: list[Repeat]) -> Judgement:
        causes = with_chance(judgement.causes, repeats)
        if causes == judgement.causes:
            return judgement
        return replace(judgement, verdict="different", causes=causes, same=[])

    def _repeat(self, name: str, again: Trace) -> Repeat:
        def with_same_hashes(depth: int) -> Trace:
            return self._run(name, "same-hashes", self._limited(name, depth, []), "with the same string hashes")

        return Repeat.of(name, self.traces[name], again, with_same_hashes)

    def _unclear_steps(self, pair: Pair, judgement: Judgement) -> list[int]:
        """Return the steps that must be seen in full, and were not."""
        steps = {step for trace in (pair.a, pair.b) if (step := non_finite.first_step(trace)) and step > _FIRST_STEPS}
        if pair.divergence_step is not None:
            first_cause = min(
                (f.step for f in judgement.causes if f.moves_weights and f.kind != "unexplained"), default=None
            )
            suspects = {max(pair.divergence_step, 1), judgement.breach or 1}
            for step in suspects:
                is_open = not judgement.explained or first_cause is None or step < first_cause
                steps |= {step} if is_open and (step > _FIRST_STEPS or step not in pair.a.snapshots) else set()
            # A change within the model is noticed only at the next look, or by its effect.
            late = [
                f.step
                for f in judgement.causes
                if isinstance(f, facts.OtherModel | facts.OtherDropout | facts.OtherLoss)
            ]
            steps |= (
                {max(pair.divergence_step, 1)}
                if any(step > pair.divergence_step > _FIRST_STEPS for step in late)
                else set()
            )
        return sorted(steps)

    def _look_into_compiled_code(self) -> bool:
        """Run the compiled sides uncompiled for their first steps, only to learn their operations."""
        compiled = [name for name, trace in self.traces.items() if any(p.compiled is not None for p in trace.programs)]
        names = [name for name in compiled if self.sources[name].command]
        for name in names:
            options = replace(self._limited(name, self.offset + _FIRST_STEPS, []), eager=True)
            self.traces[name].adopt_operations(self._run(name, "eager", options, "uncompiled"))
        return bool(names)

    def _same_program(self, pair: Pair) -> bool:
        step = max(pair.divergence_step or 0, 1)
        texts = {program.text if (program := trace.program(step)) else None for trace in (pair.a, pair.b)}
        rules = {(trace.config(step).rule, trace.config(step).builtin, trace.ranks) for trace in (pair.a, pair.b)}
        return pair.divergence_step is not None and len(texts) == len(rules) == 1

    def _may_be_drift(self, judgement: Judgement) -> bool:
        parted = self._pair().divergence_step
        if parted is None or self.released or any(isinstance(fact, facts.Unseeded) for fact in judgement.causes):
            return False
        return any(
            fact.gradual if isinstance(fact, facts.Unexplained) else isinstance(fact, _BY_DRIFT) and fact.step > parted
            for fact in judgement.causes
        ) and not any(fact.moves_weights and fact.step <= max(parted, 1) for fact in judgement.causes)

    def _in_lockstep(self, judgement: Judgement) -> Judgement | None:
        """Judge one side against the other's rerun on its weights. Return None if that cannot be done."""
        follower = next((name for name in "BA" if self.sources[name].command), None)
        if follower is None or self.offset:
            return None
        leader, steps = "A" if follower == "B" else "B", [judgement.breach] if judgement.breach else []
        limits = self._limited(leader, 0, steps)
        traces, guide = dict(self.traces), self.folder / "guide.json"
        try:
            if self.sources[leader].command and (interval := lockstep.interval_for(traces[leader])):
                traces[leader] = self._run(
                    leader, "lockstep", replace(limits, checkpoint_every=interval), "with checkpoints"
                )
            if not lockstep.write_guide(traces[leader], traces[follower], not judgement.rescaled, guide):
                return None
            guided = replace(limits, guide=str(guide.absolute()))
            traces[follower] = self._run(follower, "lockstep", guided, f"in lockstep with {leader}")
            settled = judge(Pair(traces["A"], traces["B"], in_lockstep=True))
            return replace(settled, verdict="rounding") if settled.verdict == "identical" else settled
        finally:
            guide.unlink(missing_ok=True)
            for folder in self.folder.glob("[ab]-lockstep"):
                (folder / "checkpoints.bin").unlink(missing_ok=True)

    def _time(self, recorded: tuple[Trace, Trace], alone: bool) -> tuple[Timing, Timing]:
        common = min(len(trace.steps) for trace in recorded)
        times = [timing.timing_of(trace, common) for trace in recorded]
        for side, (name, source) in enumerate(self.sources.items()):
            if source.command and not alone and timing.is_plainly_slower(times[side], times[1 - side]):
                self.say(f"running {name} under a profiler")
                with suppress(TwinrunError):  # the verdict stands without it
                    times[side] = timing.profiled(
                        times[side], source.command, self.folder / f"{name.lower()}-profile", self.options
                    )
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
        source = self.sources[name]
        if source.command:
            reach = f", to update {options.max_steps:,}" if purpose and options.max_steps else ""
            self.say(f"running {name} {how}{reach}" if purpose else f"running {name}: {source.text}")
        trace = source.trace(self.folder / f"{name.lower()}-{purpose}".rstrip("-"), options, purpose == "same-hashes")
        return self._lined_up(name, trace) if purpose else trace

    def _lined_up(self, name: str, trace: Trace) -> Trace:
        if self.released:  # format 1 has no step for an update that a GradScaler skipped
            trace = trace.without_skipped_steps()
        return continued(self.traces["A"], trace, self.offset) if name == "B" and self.offset else trace
