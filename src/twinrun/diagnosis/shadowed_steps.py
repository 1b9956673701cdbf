"""Let the shadows decide whether two trainings whose bits differ do the same mathematics.

A shadowed step costs two reruns up to it, so only some steps get one:

1. the first at which the weights part;
2. that at which the shadows leap, as they follow the runs from there (`screening.py`);
3. past that, those at which a side's program or settings change;
4. and those that the records find too far apart. If that proves to be rounding, the records' limit widens to match.

Where shadows differ, there is a cause, however small. Where they agree and are exact, the step is cleared, however far
apart its own values are. Anything else is left to the records, and the answer says how much could hide there.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from twinrun.diagnosis import tolerances
from twinrun.diagnosis.by_value import gaps
from twinrun.diagnosis.by_value.explain import Comparison
from twinrun.diagnosis.by_value.lost_precision import lost_precision
from twinrun.diagnosis.by_value.measurement import measure
from twinrun.diagnosis.facts import Fact
from twinrun.diagnosis.findings import Measurement
from twinrun.diagnosis.pair import Pair, Shown, Stage, StepMismatch
from twinrun.diagnosis.reruns import Reruns
from twinrun.diagnosis.screening import screen
from twinrun.diagnosis.taped import with_lost_precision
from twinrun.diagnosis.verdict import Judgement, judge

Drift = Literal["undone", "unsettled"] | None  # by a run in lockstep
_MOST_CHANGES = 3  # of program or settings, that get a shadowed step
_MOST_MISMATCHES = 5  # each that is cleared at least triples the limit
_NO_ROUNDING = 0.5  # gradients that are further apart than this are not cleared, whatever their shadows


@dataclass(frozen=True)
class Settled:
    judgement: Judgement
    drift: Drift = None
    measurement: Measurement | None = None
    steps_shadowed: int = 0
    blind_spot: float = 0.0
    comparison: Comparison | None = None  # that shows a loss of precision, and so needs no walk


@dataclass(frozen=True)
class _Look:
    """At one step."""

    comparison: Comparison
    outcome: Literal["same", "other", "undecided"]
    measurement: Measurement
    lost: Fact | None


def is_open(pair: Pair) -> bool:
    """Whether the weights part at a step for which the records have no cause that shadows could not refute."""
    if pair.divergence_step is None or not pair.common or not pair.checks_gradients:
        return False
    step = max(pair.divergence_step, 1)
    cleared = judge(replace(pair, shown=Shown(has_shadows=True, same=frozenset({step}))))
    return not any(fact.moves_weights and fact.step <= step for fact in cleared.causes)


class ShadowedSteps:
    def __init__(self, reruns: Reruns, repeatable: bool) -> None:
        self._reruns = reruns
        self._repeatable = repeatable
        self._pair = reruns.pair()
        self._first = max(self._pair.divergence_step or 0, 1)
        # A tape runs compiled code uncompiled. Its shadows can show a fault, but not that the compiled code has none.
        self._is_compiled = any(program.compiled for _, trace in self._pair.sides for program in trace.programs)
        self._shown = Shown(has_shadows=True)
        self._drift: Drift = None
        self._blind_spot = 0.0

    def settle(self) -> Settled | None:
        """Return None if no shadows can be had."""
        first = self._look(self._first)
        if first is None:
            return None
        if settled := self._with_cause(first):
            return settled
        self._clear(first)
        self._undo_drift()
        for step, leaps in self._suspects(first):
            if (look := self._look(step, leaps)) and (settled := self._with_cause(look)):
                return settled
            if look and step <= self._pair.common:
                self._clear(look)
            elif look:
                self._blind_spot = max(self._blind_spot, look.comparison.blind_spot(), look.measurement.exact_gap)
        for _ in range(_MOST_MISMATCHES):
            judgement = self._judge()
            mismatch = judgement.mismatch
            if not mismatch or judgement.explained or not (look := self._look(mismatch.step, (mismatch.stage,))):
                break
            if settled := self._with_cause(look):
                return settled
            if mismatch.gap > _NO_ROUNDING or not self._clear(look, mismatch):
                break
        return self._settled(self._judge(), first.measurement)

    def _look(self, step: int, leaps: tuple[str, ...] = ()) -> _Look | None:
        comparison = self._reruns.comparison(step, of_results="result" in leaps)
        if not (comparison and comparison.has_shadows) or comparison.a.tape.cut_short or comparison.b.tape.cut_short:
            return None
        if not comparison.of_results and not (
            comparison.a.tape.marked("updated") and comparison.b.tape.marked("updated")
        ):
            return None
        comparison.loss_differs = "loss" in leaps
        comparison.kept_differs = "kept" in leaps
        differs = comparison.differs(self._reruns.rescaled or self._is_scaled(comparison))
        measurement = measure(comparison, same_mathematics=not differs)
        if measurement is None:
            return None
        if not differs:
            return _Look(comparison, "same", measurement, lost_precision(comparison))
        # Where no call differs, a value from outside may only have drifted, or blurred shadows have tipped a ReLU.
        parting = comparison.parting()
        has_reason = parting is not None and parting.reason not in ("nothing", "random")
        is_beyond_doubt = not comparison.drifted and not comparison.blind_spot()
        return _Look(comparison, "other" if has_reason or is_beyond_doubt else "undecided", measurement, None)

    def _is_scaled(self, comparison: Comparison) -> bool:
        """A fused optimizer takes a GradScaler's gradients as they are, and only the records have them unscaled."""
        if comparison.of_results:
            return False
        for run, (_, trace) in zip(comparison.computed, self._pair.sides, strict=True):
            moments = trace.steps[comparison.step - 1].moments
            if moments and gaps.length(run, "gradient") ** 2 > 2 * moments.gradient and not comparison.drifted:
                return gaps.apart(comparison.a, comparison.b, "gradient") > _NO_ROUNDING / 2
        return False

    def _with_cause(self, look: _Look) -> Settled | None:
        comparison = look.comparison
        if look.outcome != "other" and not look.lost:
            return None
        if comparison.of_results:
            judgement = self._judge()
            message = "Training agrees, but a result that follows it differs, also in float64."
            fact = look.lost or Fact("evaluation", comparison.step, message, [], moves_weights=False)
            judgement = replace(judgement, verdict="different", facts=judgement.facts or [fact])
            return self._settled(judgement, look.measurement)
        stage: Stage = "kept" if comparison.kept_differs else "update"
        if look.measurement.exact_gap > tolerances.EXACT:
            stage = "gradient"
        if comparison.loss_differs:
            stage = "loss"
        mismatch = StepMismatch(comparison.step, stage, look.measurement.exact_gap, in_shadows=True)
        shown = replace(self._shown, mismatch=mismatch)
        judgement = judge(replace(self._pair, shown=shown), self._repeatable)
        if look.lost:
            settled = self._settled(with_lost_precision(judgement, look.lost), look.measurement)
            return replace(settled, comparison=comparison)
        return self._settled(judgement, look.measurement)

    def _clear(self, look: _Look, mismatch: StepMismatch | None = None) -> bool:
        """Return whether the records' view of the step has changed."""
        if look.outcome != "same":
            return False
        before = self._shown
        step = look.comparison.step
        measured = look.measurement.gap
        if self._is_compiled:
            measured = sum(look.measurement.errors)
        elif self._is_sharper(look):
            self._shown = replace(self._shown, same=self._shown.same | {step})
            self._blind_spot = max(self._blind_spot, look.comparison.blind_spot())
            measured = max(measured, mismatch.gap if mismatch else 0.0)
        else:
            return False
        if before.measured < measured < _NO_ROUNDING:
            self._shown = replace(self._shown, measured=measured)
        return self._shown != before

    def _is_sharper(self, look: _Look) -> bool:
        """Whether the shadows tell more than the type's own limit does."""
        return 2 * look.comparison.blind_spot() < self._limit()

    def _limit(self) -> float:
        return tolerances.limit(self._pair.precision(self._first).computed)

    def _undo_drift(self) -> None:
        judgement = self._judge()
        if not (judgement.mismatch and not judgement.explained) and not any(f.by_drift for f in judgement.causes):
            return
        guided = self._reruns.in_lockstep([judgement.mismatch.step] if judgement.mismatch else [])
        self._drift = "undone" if guided else "unsettled"
        self._pair = guided or self._pair

    def _suspects(self, first: _Look) -> Iterator[tuple[int, tuple[str, ...]]]:
        """Yield the steps to look at, with the sums that leap there."""
        pair = self._reruns.pair()
        firm = [fact.step for fact in self._judge().causes if fact.moves_weights and fact.kind != "unexplained"]
        last = min(firm, default=pair.common + 1) - 1
        covered = self._first
        start = min(pair.first_other_bits or self._first, self._first)
        can_screen = first.outcome == "same" and self._is_sharper(first) and not self._reruns.offset
        if can_screen and last >= start and self._reruns.has_time("AB", start, "follow the runs in float64"):
            to_the_end = last == pair.common and pair.both_ended
            a, b = self._reruns.shadow_sums(start, 0 if to_the_end else last)
            steps = last - start + 1
            screened = screen(a if to_the_end else a[:steps], b, steps, self._limit())
            covered = max(start + screened.steps - 1, covered)
            if not self._is_compiled:
                self._shown = replace(self._shown, same=self._shown.same.union(range(1, covered + 1)))
                self._blind_spot = max(self._blind_spot, screened.blind_spot)
            if screened.leaps and start + screened.steps > self._first:
                yield start + screened.steps, screened.leaps
        for step in [step for step in pair.changes if covered < step <= last][:_MOST_CHANGES]:
            if step not in self._shown.same and self._reruns.has_time("AB", step, f"shadow update {step:,}"):
                yield step, ()

    def _judge(self) -> Judgement:
        judgement = judge(replace(self._pair, shown=self._shown), self._repeatable)
        return replace(judgement, verdict="rounding") if judgement.verdict == "identical" else judgement

    def _settled(self, judgement: Judgement, measurement: Measurement) -> Settled:
        pair = replace(self._pair, shown=self._shown)
        unshadowed = [step for step in range(self._first, pair.common + 1) if step not in self._shown.same]
        return Settled(
            judgement=judgement,
            drift=self._drift if self._drift == "undone" or any(f.by_drift for f in judgement.causes) else None,
            measurement=measurement,
            steps_shadowed=pair.common - len(unshadowed) if self._shown.same else 0,
            blind_spot=max([self._blind_spot, *(pair.precision(step).step for step in unshadowed)]),
        )
