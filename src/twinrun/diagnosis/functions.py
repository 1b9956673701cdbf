"""Diff two modules or functions, in this process."""

import os
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from twinrun.diagnosis.by_value.explain import Comparison
from twinrun.diagnosis.by_value.measurement import measure
from twinrun.diagnosis.calls import RESULT, Call, Outcome, rounded_copies
from twinrun.diagnosis.facts import Fact, cause_of
from twinrun.diagnosis.findings import FORMAT, Diagnosis, Timing, Verdict
from twinrun.diagnosis.named_results import Pairing, pair_up
from twinrun.diagnosis.onnx_call import OnnxCall, is_onnx_file
from twinrun.diagnosis.shadowed_results import Ruling, rule_on_results
from twinrun.errors import TwinrunError
from twinrun.recording.tape import MOST_OPERATIONS, Tape

Side = Call | OnnxCall


def diff_functions(a: object, b: object, args: Sequence[Any], kwargs: dict[str, Any], backward: bool) -> Diagnosis:
    calls = _call_of(a, args, kwargs, backward), _call_of(b, args, kwargs, backward)
    (first, seconds_a), (second, seconds_b) = (_timed(call) for call in calls)
    pairing = _paired(first, second)
    for side, (call, own, other) in enumerate(zip(calls, (first, second), (second, first), strict=True)):
        call.paths = [paths[side] for paths in pairing.paths]
        call.originals = rounded_copies(own.older, other.older)
    plain = calls[0].results(first), calls[1].results(second)
    del first, second, own, other  # they hold a copy of all results

    experiment = _Experiment(calls, plain)
    ruling = Ruling(facts=[]) if experiment.are_identical() and not backward else experiment.run()
    facts = [*(Fact("unexplained", 0, sentence, []) for sentence in pairing.mismatches), *ruling.facts]
    verdict: Verdict = "identical" if experiment.are_identical() else "rounding"
    return Diagnosis(
        format=FORMAT,
        verdict="different" if facts else verdict,
        first_divergent_step=None,
        steps=(0, 0),
        causes=[cause_of(fact, experiment.sources) for fact in facts],
        sides=(_name(a), _name(b)),
        same=[],
        timing=(Timing(seconds_a, 0, 0, 0), Timing(seconds_b, 0, 0, 0)),
        complete=True,
        steps_compared=0,
        notes=experiment.notes,
        precision=ruling.measurement,
        blind_spot=None if facts else ruling.blind_spot or None,
    )


class _Experiment:
    def __init__(self, calls: tuple[Side, Side], plain: tuple[Tape, Tape]) -> None:
        self.sources: dict[str, dict[str, str]] = {"A": {}, "B": {}}
        self.notes: list[str] = []
        self._calls = calls
        self._plain = plain
        self._tapes: dict[bool, tuple[Tape, Tape]] = {}

    def are_identical(self) -> bool:
        """As far as they have been run."""
        a, b = self._plain
        results = [[tape[p].checksum for p in tape.marked("result")] for tape in (a, b)]
        gradients = [sorted(tape[p].checksum for p in tape.marked("gradient")) for tape in self._tapes.get(False, ())]
        return results[0] == results[1] and gradients[:1] == gradients[1:]

    def run(self) -> Ruling:
        ruling = rule_on_results(self._plain, self._of_results, by_position=True)
        if any(tape.cut_short for tape in self._tapes[False]):
            self.notes.append(f"The values were compared over the first {MOST_OPERATIONS:,} operations only.")
        if ruling.facts or not self._calls[0].backward:
            return ruling
        return self._rule_on_gradients(ruling)

    def _rule_on_gradients(self, of_results: Ruling) -> Ruling:
        comparison = self._of_gradients(unfused=False)
        if comparison.a.tape.cut_short or comparison.b.tape.cut_short:
            raise TwinrunError(
                f"The gradients cannot be compared, as a side takes over {MOST_OPERATIONS:,} operations. "
                "Give shorter arguments, or compare a part of the model."
            )
        if comparison.differs():
            unexplained = Fact("unexplained", 0, "The results agree, but the gradients differ.", [])
            facts = self._of_gradients(unfused=True).causes() or [unexplained]
            return Ruling(facts=facts, measurement=measure(comparison, same_mathematics=False))
        measurements = filter(None, [of_results.measurement, measure(comparison, same_mathematics=True)])
        return Ruling(
            facts=[],
            measurement=max(measurements, key=lambda measurement: measurement.gap, default=None),
            blind_spot=max(of_results.blind_spot, comparison.blind_spot()),
        )

    def _of_results(self, unfused: bool) -> Comparison:
        a, b = self._taped(unfused)
        comparison = Comparison.of(a, b, 0, of_results=True)
        comparison.by_position = True
        comparison.rerun = lambda transplants: self._calls[1].tape(unfused, transplants)
        comparison.fetch = lambda serials: self._calls[0].tape(unfused, whole=serials)
        return comparison

    def _of_gradients(self, unfused: bool) -> Comparison:
        comparison = replace(self._of_results(unfused), of_results=False)
        first, second = (call.gradients for call in self._calls)
        comparison.like_gradients = [(first.index(key), place) for place, key in enumerate(second) if key in first]
        return comparison

    def _taped(self, unfused: bool) -> tuple[Tape, Tape]:
        if unfused and not any(tape.has_fused_attention for tape in self._taped(False)):
            return self._tapes[False]
        if unfused not in self._tapes:
            self._tapes[unfused] = self._calls[0].tape(unfused), self._calls[1].tape(unfused)
            for side, tape in zip("AB", self._tapes[unfused], strict=True):
                self.sources[side] |= tape.sources
        return self._tapes[unfused]


def is_callable_side(side: object) -> bool:
    return callable(side) or is_onnx_file(side)


def _call_of(side: Any, args: Sequence[Any], kwargs: dict[str, Any], backward: bool) -> Side:
    if not is_onnx_file(side):
        return Call(side, args, kwargs, backward)
    if backward:
        raise TwinrunError("An ONNX file has no gradients. Leave out backward=True.")
    return OnnxCall(os.fspath(side), args, kwargs)


def _timed(call: Side) -> tuple[Outcome, float]:
    started = time.perf_counter()
    outcome = call.plainly()
    return outcome, round(time.perf_counter() - started, 4)


def _paired(first: Outcome, second: Outcome) -> Pairing:
    """What either side writes into an argument counts as a result."""
    pairing = Pairing()
    for name in (RESULT, *sorted(first.written | second.written)):
        if name in first.trees and name in second.trees:  # an ONNX file leaves its arguments alone
            pair_up(first.trees[name], second.trees[name], (name, name), pairing)
    if not (pairing.paths or pairing.mismatches or pairing.plain_values):
        raise TwinrunError("Neither side returns anything or changes an argument, so there is nothing to compare.")
    return pairing


def _name(side: Any) -> str:
    return os.fspath(side) if is_onnx_file(side) else getattr(side, "__qualname__", type(side).__name__)
