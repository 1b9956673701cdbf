"""The course of a diff: record both sides, judge, and rerun as little as the open questions need."""

from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from twinrun.diagnosis import non_finite, timing
from twinrun.diagnosis.by_value.explain import Comparison
from twinrun.diagnosis.by_value.lost_precision import lost_precision
from twinrun.diagnosis.by_value.measurement import measure
from twinrun.diagnosis.by_value.snapshots import coarse_tape
from twinrun.diagnosis.by_value.start import other_types
from twinrun.diagnosis.facts import DATA, Fact
from twinrun.diagnosis.findings import Measurement, NonFinite, Timing, Variation, WrittenPair
from twinrun.diagnosis.given_out import compare_given_out
from twinrun.diagnosis.hunks import hunks_that_ran, with_hunk
from twinrun.diagnosis.pair import Pair, Shown
from twinrun.diagnosis.repeatability import Repeat, depth_in_doubt, with_chance
from twinrun.diagnosis.reruns import Reruns
from twinrun.diagnosis.shadowed_results import rule_on_results
from twinrun.diagnosis.shadowed_steps import Drift, Settled, ShadowedSteps, is_open
from twinrun.diagnosis.sources import Source
from twinrun.diagnosis.taped import with_lost_precision, with_values
from twinrun.diagnosis.untaped.weights import dtype
from twinrun.diagnosis.untrained import blind_spot_of_results, have_same_bits, judge_printed
from twinrun.diagnosis.variation import find_variation
from twinrun.diagnosis.verdict import Judgement, coarse_comparison, judge
from twinrun.recording.options import Options
from twinrun.recording.records import own_line
from twinrun.recording.tape import MOST_OPERATIONS, Tape
from twinrun.recording.trace import Trace

_FIRST_STEPS = 3  # every trace keeps these in full


@dataclass(kw_only=True)
class Findings:
    sources: tuple[Source, Source]
    recorded: tuple[Trace, Trace]  # as they were run
    pair: Pair  # as they were compared
    judgement: Judgement
    timing: tuple[Timing, Timing]
    repeatable: tuple[bool | None, bool | None]
    variations: list[Variation]
    non_finite: tuple[NonFinite | None, NonFinite | None]
    offset: int
    drift: Drift
    comparison: Comparison | None  # of the step at which the runs part
    measurement: Measurement | None
    steps_shadowed: int
    blind_spot: float
    folder: Path
    notes: list[str]
    files: list[WrittenPair]
    is_interrupted: bool


@dataclass(frozen=True, kw_only=True)
class Manner:
    say: Callable[[str], None] = lambda text: None
    tests_speed: bool = True
    is_attended: bool = False  # show progress, and let Ctrl-C give the answer so far


def investigate(a: Source, b: Source | None, folder: Path, options: Options, manner: Manner) -> Findings:
    """Without `b`, compare `a` with its own rerun."""
    reruns = Reruns({"A": a, "B": b or a}, folder, options, manner.say)
    investigation = _Investigation(reruns, alone=b is None)
    try:
        recorded = reruns.first(manner.is_attended)
        if not reruns.is_interrupted:
            with suppress(KeyboardInterrupt) if manner.is_attended else nullcontext():
                return investigation.run(recorded, manner.tests_speed and b is not None)
        reruns.give_up()
        return investigation.run(recorded, tests_speed=False)
    finally:
        reruns.clean_up()


class _Investigation:
    def __init__(self, reruns: Reruns, alone: bool) -> None:
        self.reruns = reruns
        self.sources = reruns.sources
        self.traces = reruns.traces
        self.alone = alone

    def run(self, recorded: tuple[Trace, Trace], tests_speed: bool) -> Findings:
        judgement, repeats = self._judge_alone() if self.alone else self._judge()
        self.reruns.rescaled = judgement.rescaled
        if judgement.verdict == "identical" or any(fact.kind == "unseeded" for fact in judgement.causes):
            settled = Settled(judgement)
        elif not any(self.reruns.pair().counts):
            settled = self._settle_results(judgement)
        else:
            settled = self._with_later_cause(self._with_lines(self._settle_steps(judgement, repeats), repeats))
        settled = self._with_changed_lines(settled)
        given_out = compare_given_out(self.reruns, settled)
        if given_out.facts:
            settled = replace(settled, judgement=replace(settled.judgement, verdict="different", facts=given_out.facts))

        origin_in_a = self._origin_of_nan("A")
        is_a_again = self.alone and settled.judgement.verdict == "identical"
        repeatable = {repeat.name: repeat.repeatable for repeat in repeats}
        return Findings(
            sources=(self.sources["A"], self.sources["B"]),
            recorded=recorded,
            pair=self.reruns.pair(),
            judgement=settled.judgement,
            timing=timing.times_of(recorded, self.reruns, tests_speed),
            repeatable=(repeatable.get("A"), repeatable.get("A" if self.alone else "B")),
            variations=[repeat.variation for repeat in repeats if repeat.variation],
            non_finite=(origin_in_a, origin_in_a if is_a_again else self._origin_of_nan("B")),
            offset=self.reruns.offset,
            drift=settled.drift,
            comparison=settled.comparison,
            measurement=settled.measurement,
            steps_shadowed=settled.steps_shadowed,
            blind_spot=settled.blind_spot,
            folder=self.reruns.folder,
            notes=[*self.reruns.notes, *_cut_short(settled.comparison), *given_out.notes],
            files=given_out.files,
            is_interrupted=self.reruns.is_interrupted,
        )

    # What the records say, and whether chance says it too.

    def _judge(self) -> tuple[Judgement, list[Repeat]]:
        pair = self.reruns.pair()
        judgement = judge(pair)
        unclear = self._unclear_steps(pair, judgement)
        doubt = depth_in_doubt(pair, judgement.causes)
        if judgement.verdict == "rounding" and self._same_program(pair):  # so why is it not identical?
            doubt = max(pair.divergence_step or 0, _FIRST_STEPS) if pair.common else 0
        if doubt is None and not unclear:
            return judgement, []
        depth = 0 if doubt == 0 else max(doubt or 0, *unclear, 2)
        agains = self.reruns.again(depth, unclear, _step_to_tape(pair, judgement))
        repeats = [
            self._repeat(name, agains[name]) if name in agains else Repeat(name, trace, None, [])
            for name, trace in self.traces.items()
        ]
        judgement = judge(self.reruns.pair(), repeatable=_are_repeatable(repeats))
        return self._with_chance(judgement, repeats), repeats

    def _judge_alone(self) -> tuple[Judgement, list[Repeat]]:
        repeat = self._repeat("A", self.traces["B"])
        return self._with_chance(judge(self.reruns.pair(), repeatable=False), [repeat]), [repeat]

    def _with_chance(self, judgement: Judgement, repeats: list[Repeat]) -> Judgement:
        causes = with_chance(judgement.causes, repeats)
        return judgement if causes == judgement.causes else replace(judgement, verdict="different", facts=causes)

    def _repeat(self, name: str, again: Trace) -> Repeat:
        def variation_at(step: int) -> Variation | None:
            if not self.reruns.can_tape:
                return None
            first = self.reruns.tape(name, max(step, 1))
            second = self.reruns.tape("B", max(step, 1)) if self.alone else self.reruns.tape(name, max(step, 1), True)
            return find_variation(name, first, second, step) if first and second else None

        return Repeat.of(name, self.traces[name], again, variation_at, partial(self.reruns.with_same_hashes, name))

    def _unclear_steps(self, pair: Pair, judgement: Judgement) -> list[int]:
        """Return the step at which the weights part, if no record says why and the traces have not kept it in full."""
        step = pair.divergence_step or 0
        is_explained = any(f.moves_weights and f.kind != "unexplained" and f.step <= step for f in judgement.causes)
        return [step] if step > _FIRST_STEPS and not is_explained else []

    def _same_program(self, pair: Pair) -> bool:
        if not pair.common:
            return set(pair.a.sources.values()) == set(pair.b.sources.values())
        if pair.divergence_step is None:
            return False
        step = max(pair.divergence_step, 1)
        texts = {program.text if (program := trace.program(step)) else None for trace in (pair.a, pair.b)}
        rules = {(trace.config(step).rule, trace.config(step).builtin, trace.ranks) for trace in (pair.a, pair.b)}
        return len(texts) == len(rules) == 1

    # Whether it is rounding.

    def _settle_results(self, judgement: Judgement) -> Settled:
        """Neither side trains."""
        pair = self.reruns.pair()
        by_limits = Settled(judgement, blind_spot=blind_spot_of_results(pair))
        if not self.reruns.can_tape or have_same_bits(pair):
            return by_limits
        if (window := self.reruns.window()) and (facts := window.causes()):
            return Settled(Judgement("different", facts), comparison=window)
        if (fused := self.reruns.comparison(1, of_results=True)) is None:
            return by_limits
        compared = [fused]

        def compare(unfused: bool) -> Comparison:
            if unfused:
                compared.append(self.reruns.sharpened(fused))
            return compared[-1] if unfused else fused

        ruling = rule_on_results(pair.results, compare, by_position=False)
        if ruling.facts:
            judgement = Judgement("different", ruling.facts)
        else:
            judgement = Judgement(*judge_printed(pair, identical=False))
        return Settled(judgement, measurement=ruling.measurement, blind_spot=ruling.blind_spot, comparison=compared[-1])

    def _settle_steps(self, judgement: Judgement, repeats: list[Repeat]) -> Settled:
        pair = self.reruns.pair()
        if self.reruns.can_tape and is_open(pair):
            shadowed = ShadowedSteps(self.reruns, _are_repeatable(repeats))
            if self.reruns.can_shadow and (settled := shadowed.settle()):
                return settled
            if types := next(dtype(pair), None):  # no shadows can measure what it loses
                return Settled(with_lost_precision(judgement, types))
        blind_spot = max((pair.precision(step).step for step in range(1, pair.common + 1)), default=0.0)
        if not self._may_be_drift(judgement):
            return Settled(judgement, blind_spot=blind_spot)
        guided = self.reruns.in_lockstep([judgement.mismatch.step] if judgement.mismatch else [])
        if guided is None:
            return Settled(judgement, drift="unsettled")
        judgement = judge(guided)
        if judgement.verdict == "identical":
            judgement = replace(judgement, verdict="rounding")
        return Settled(judgement, drift="undone", blind_spot=blind_spot)

    def _may_be_drift(self, judgement: Judgement) -> bool:
        parted = self.reruns.pair().divergence_step
        if parted is None or self.reruns.has_format_1:
            return False
        has_early_cause = any(fact.moves_weights and fact.step <= max(parted, 1) for fact in judgement.causes)
        return not has_early_cause and any(fact.by_drift and fact.step > parted for fact in judgement.causes)

    # The line, from the values.

    def _with_lines(self, settled: Settled, repeats: list[Repeat]) -> Settled:
        if self.alone or settled.drift == "unsettled" or settled.comparison:
            return settled
        judgement = settled.judgement
        pair = self.reruns.pair()
        comparison = self._compare_values(judgement)
        if comparison is None and judgement.causes and pair.common:
            if pair.has_tapes and not (settled.measurement or settled.drift):  # the reruns failed, or would take long
                pair = replace(pair, has_tapes=False)
                judgement = judge(pair, _are_repeatable(repeats))
                settled = replace(settled, judgement=judgement)
            comparison = _from_snapshots(pair, judgement)
        if comparison is None:
            return settled
        is_same = comparison.has_shadows and not comparison.differs(judgement.rescaled)
        measurement = settled.measurement if judgement.mismatch and judgement.mismatch.in_shadows else None
        measurement = measurement or measure(comparison, is_same)
        if comparison.of_results and is_same and measurement and measurement.gap:
            judgement = self._with_rounded_scores(settled, measurement, lost_precision(comparison))
            settled = replace(settled, blind_spot=max(settled.blind_spot, comparison.blind_spot()))
        else:
            judgement = with_values(judgement, comparison, pair)
            judgement = _with_other_types(judgement, comparison) if pair.has_tapes else judgement
        return replace(settled, judgement=judgement, measurement=measurement, comparison=comparison)

    def _with_later_cause(self, settled: Settled) -> Settled:
        """A second fault may wait for a later step. If one side's program changes there, look from A's weights."""
        pair = self.reruns.pair()
        causes = settled.judgement.causes
        if not (causes and settled.comparison and self.reruns.can_shadow and pair.same_shapes):
            return settled
        step = pair.first_lone_program(after=settled.comparison.step)
        if step is None or any(
            fact.kind in DATA | {"rng_stream"} or fact.shifts_steps or fact.step == step for fact in causes
        ):
            return settled
        if not self.reruns.has_time("AB", step, f"look for a second cause at update {step:,}"):
            return settled
        comparison = self.reruns.comparison(step, of_results=False)
        known = {place for fact in causes for place in fact.places[:1]}
        found = [fact for fact in (comparison.causes() if comparison else ()) if fact.places[0] not in known]
        later = [fact for fact in found if fact.confirmed and fact.kind in ("architecture", "loss_function")]
        return replace(settled, judgement=replace(settled.judgement, facts=[*settled.judgement.facts, *later]))

    def _with_changed_lines(self, settled: Settled) -> Settled:
        """It also makes the text of each cause's lines known, as some of them have never run."""
        if settled.comparison is None:
            return settled
        tapes = {"A": settled.comparison.a.tape, "B": settled.comparison.b.tape}
        hunks = hunks_that_ran(tapes["A"], tapes["B"])
        facts = [with_hunk(fact, hunks) for fact in settled.judgement.facts]
        for side, line in (place for fact in facts for place in fact.places):
            self.traces[side].sources.setdefault(own_line(line), tapes[side].text_of(own_line(line)))
        return replace(settled, judgement=replace(settled.judgement, facts=facts))

    def _with_rounded_scores(self, settled: Settled, measurement: Measurement, lost: Fact | None) -> Judgement:
        """The scores differ, and their shadows do not."""
        if lost:
            return replace(settled.judgement, facts=[replace(lost, moves_weights=False)])
        pair = self.reruns.pair()
        if pair.divergence_step is not None:
            return settled.judgement
        rounding = max(measurement.gap, sum(measurement.errors))
        return judge(replace(pair, shown=Shown(has_shadows=True, in_scores=rounding)))

    def _compare_values(self, judgement: Judgement) -> Comparison | None:
        """Tape the step at which the runs part; or what they compute after it, if training agrees."""
        pair = self.reruns.pair()
        kinds = {fact.kind for fact in judgement.causes}
        if not (kinds and pair.common and self.reruns.can_tape):
            return None
        of_results = kinds == {"evaluation"}
        step = _step_to_tape(pair, judgement)
        is_needed = not judgement.explained or "unexplained" in kinds
        has_time = is_needed or self.reruns.has_time("AB", step, "compare the runs' values")
        if has_time and (comparison := self.reruns.comparison(step, of_results)):
            mismatch = judgement.mismatch
            comparison.loss_differs = mismatch is not None and (mismatch.step, mismatch.stage) == (step, "loss")
            comparison.kept_differs = (mismatch is not None and mismatch.stage == "kept") or "weight_edit" in kinds
            return self.reruns.sharpened(comparison)
        return None

    def _origin_of_nan(self, name: str) -> NonFinite | None:
        trace = self.traces[name]
        if not trace.steps:
            found = non_finite.origin(trace.results, 0)
            return found and (non_finite.origin(self.reruns.tape(name, 1) or Tape(), 0) or found)
        if (step := non_finite.first_step(trace)) is None:
            return None
        tape = self.reruns.tape(name, step) or coarse_tape(trace, step) or Tape()
        return non_finite.origin(tape, step) or non_finite.roughly(trace, step)


def _with_other_types(judgement: Judgement, comparison: Comparison) -> Judgement:
    """A type does not move the shadows, so the walk passes over it."""
    is_known = any(fact.kind == "dtype" and not fact.follows for fact in judgement.causes)
    if is_known or not (types := other_types(*comparison.computed, comparison.step)):
        return judgement
    lost = lost_precision(comparison)
    if lost:
        types = replace(types, places=lost.places + types.places, operation=lost.operation)
    return replace(judgement, facts=[*judgement.facts, types])


def _from_snapshots(pair: Pair, judgement: Judgement) -> Comparison | None:
    """Without tapes, compare the step as far as the traces have kept it."""
    if not pair.has_like_ranks or {fact.kind for fact in judgement.causes} <= {"evaluation"}:
        return None
    return coarse_comparison(pair, _step_to_tape(pair, judgement))


def _cut_short(comparison: Comparison | None) -> list[str]:
    sides = [run.name for run in comparison.computed if run.tape.cut_short] if comparison else []
    return [f"{side}'s values were compared over its first {MOST_OPERATIONS:,} operations only." for side in sides]


def _step_to_tape(pair: Pair, judgement: Judgement) -> int:
    """The step at which the runs part. If only their scores do, it is the one that follows, which holds those."""
    if {fact.kind for fact in judgement.causes} == {"evaluation"}:
        return judgement.causes[0].step + 1
    steps = [fact.step for fact in judgement.causes if fact.moves_weights]
    return max(min(steps, default=1), pair.divergence_step or 0, 1)


def _are_repeatable(repeats: list[Repeat]) -> bool:
    return all(repeat.repeatable is not False for repeat in repeats)
