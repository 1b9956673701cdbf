"""Two traces side by side, with what every check needs to know about them."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate, takewhile
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from twinrun.diagnosis.by_value.matching import gap
from twinrun.diagnosis.facts import ANYTHING, Fact, Places, both
from twinrun.diagnosis.output import Numbers, differing_numbers
from twinrun.diagnosis.rows import Stream, make_streams
from twinrun.diagnosis.tolerances import DOUBLE, EPSILON, Precision
from twinrun.recording.records import MODULUS, Program, Step, Weight
from twinrun.recording.tape import Tape, with_like_results
from twinrun.recording.trace import NamedArrays, Trace

Stage = Literal["loss", "gradient", "update", "kept"]


@dataclass(frozen=True)
class StepMismatch:
    """A step that differs by more than rounding."""

    step: int
    stage: Stage  # the first that differs
    gap: float  # as a share of its size
    in_shadows: bool = False


@dataclass(frozen=True)
class Shown:
    """What float64 shadows have shown. It overrules the limits that come from a type."""

    has_shadows: bool = False  # they have measured each side's precision, at the step at which the weights part
    same: frozenset[int] = frozenset()  # the steps that do the same mathematics
    mismatch: StepMismatch | None = None  # one that does not
    measured: float = 0.0  # the widest gap between two gradients that was rounding
    in_scores: float = 0.0  # and between two scores


@dataclass
class Pair:
    a: Trace
    b: Trace
    in_lockstep: bool = False  # one was put back on the other's weights now and then
    shown: Shown = Shown()
    has_tapes: bool = False  # both sides can be run on tape, which then says all about values
    _precisions: dict[tuple[int, int], Precision] = field(default_factory=dict, init=False)

    @property
    def sides(self) -> tuple[tuple[str, Trace], tuple[str, Trace]]:
        return ("A", self.a), ("B", self.b)

    @property
    def common(self) -> int:
        return min(len(self.a.steps), len(self.b.steps))

    @property
    def counts(self) -> tuple[int, int]:
        return len(self.a.steps), len(self.b.steps)

    def steps(self) -> Iterator[tuple[int, Step, Step]]:
        return zip(range(1, self.common + 1), self.a.steps, self.b.steps, strict=False)

    @cached_property
    def lengths_differ(self) -> bool:
        """Whether one run truly ended before the other, and was not just stopped by a limit."""
        shorter = min(self.a, self.b, key=lambda trace: len(trace.steps))
        return len(self.a.steps) != len(self.b.steps) and shorter.complete

    @cached_property
    def same_start(self) -> bool:
        first, second = _first_weights(self.a), _first_weights(self.b)
        if (sum(w.digest for w in first) - sum(w.digest for w in second)) % MODULUS == 0:
            return _size(first) == _size(second) or _size(first, True) == _size(second, True)
        # What one script keeps as a frozen parameter, the other may keep as a constant.
        strangers = [
            [weight for weight in own if weight.digest not in {other.digest for other in others}]
            for own, others in ((first, self.b.weights), (second, self.a.weights))
        ]
        shapes = [{_by_shape(weight) for weight in side} for side in strangers]
        return not any(weight.trainable for side in strangers for weight in side) and shapes[0].isdisjoint(shapes[1])

    @cached_property
    def divergence_step(self) -> int | None:
        """The first of the common steps after which the weights differ; 0 if they start apart."""
        if self.common and not self.same_start:
            return 0
        return next((k for k, a, b in self.steps() if self._change(a) != self._change(b)), None)

    @cached_property
    def first_other_bits(self) -> int | None:
        """The first step at which anything differs. A gradient may before the weights do, as at a rate of 0."""
        if self.divergence_step is None:
            return None
        steps = (k for k, a, b in self.steps() if a.moments and b.moments and not (a.skipped and b.skipped))
        earlier = takewhile(lambda step: step < (self.divergence_step or 0), steps)
        other = (k for k in earlier if not _have_same_gradient(self.a.steps[k - 1], self.b.steps[k - 1]))
        return next(other, max(self.divergence_step, 1))

    @cached_property
    def changes(self) -> list[int]:
        """The steps at which a side first runs another program, or has other settings than the rate."""
        found: set[int] = set()
        for _, trace in self.sides:
            firsts: dict[Hashable, int] = {}
            for step in range(1, self.common + 1):
                config = trace.config(step)
                settings = repr([group.settings for group in config.groups])
                program = trace.program(step)
                firsts.setdefault((program and program.text, config.rule, settings), step)
            found.update(firsts.values())
        return sorted(found - {1})

    def first_lone_program(self, after: int) -> int | None:
        """Return the first later step at which one side begins another program, and the other does not."""
        firsts = []
        for _, trace in self.sides:
            by_text: dict[int | None, int] = {}
            for step in range(1, self.common + 1):
                program = trace.program(step)
                by_text.setdefault(program.text if program else None, step)
            firsts.append(set(by_text.values()))
        return min((step for step in firsts[0] ^ firsts[1] if step > after), default=None)

    def _change(self, step: Step) -> int:
        """Format 1 does not say what an edit did, so there it shows only in the update that follows."""
        return (step.change + (step.edit.change if step.edit and self.checks_gradients else 0)) % MODULUS

    @property
    def checks_gradients(self) -> bool:
        """Whether both traces hold sums of every step's gradient and update. Those of format 1 do not."""
        return min(self.a.format, self.b.format) > 1

    @property
    def hidden_epsilon(self) -> float:
        """That of a type in which a device computes, although no tensor has it."""
        return EPSILON["tf32"] if _uses_tf32(self.a) or _uses_tf32(self.b) else 0.0

    @property
    def has_like_ranks(self) -> bool:
        """Whether a rank of each run has the same part of the batch, and all of the weights."""
        return self.a.ranks == self.b.ranks and not (self.a.ending.sharded or self.b.ending.sharded)

    @property
    def is_padded(self) -> bool:
        return self.a.ending.is_padded or self.b.ending.is_padded

    @property
    def both_ended(self) -> bool:
        return self.a.complete and self.b.complete and not self.lengths_differ

    @property
    def first_divergent_step(self) -> int | None:
        return self.common + 1 if self.divergence_step is None and self.lengths_differ else self.divergence_step

    @cached_property
    def weight_gaps(self) -> list[float]:
        """For each step, the widest gap so far between the sums of the weights' squares."""
        gaps = [abs(a.moments.after - b.moments.after) if a.moments and b.moments else 0.0 for _, a, b in self.steps()]
        return list(accumulate([0.0, *gaps[:-1]] if self.divergence_step is not None else [0.0] * len(gaps), max))

    @cached_property
    def partners(self) -> dict[int, int]:
        """Map A's weights to B's: by their first values, and failing that by shape, in order of use.

        Many start alike, as biases do, or a target network and its original. Where the lists of names agree, the name
        tells those apart. Where one list is longer, the trained ones go together.
        """
        partners: dict[int, int] = {}
        of_a, of_b = ([weight.name for weight in trace.weights] for trace in (self.a, self.b))
        same_names = of_a == of_b

        def by_use(trace: Trace, number: int) -> Hashable:
            is_trained = len(of_a) != len(of_b) and number in trace.ever_updated
            return by_value(trace, number), trace.weights[number].name if same_names else is_trained

        def by_value(trace: Trace, number: int) -> Hashable:
            return trace.weights[number].digest, math.prod(trace.weights[number].shape)

        for key in (by_use, by_value, lambda trace, number: _by_shape(trace.weights[number])):
            free, taken = defaultdict(list), set(partners.values())
            for number in range(len(self.b.weights)):
                if number not in taken:
                    free[key(self.b, number)].append(number)
            for number in range(len(self.a.weights)):
                if number not in partners and (candidates := free[key(self.a, number)]):
                    partners[number] = candidates.pop(0)
        return partners

    @cached_property
    def sizes(self) -> tuple[int, int]:
        return _size(_first_weights(self.a)), _size(_first_weights(self.b))

    @cached_property
    def same_shapes(self) -> bool:
        return all(n in self.partners for n in range(len(_first_weights(self.a)))) and all(
            n in self.partners.values() for n in range(len(_first_weights(self.b)))
        )

    @cached_property
    def results(self) -> tuple[Tape, Tape]:
        """Of two runs that never train."""
        return with_like_results(self.a.results, self.b.results)

    @cached_property
    def printed(self) -> tuple[Numbers, Numbers, Numbers]:
        return differing_numbers(self.a, self.b)

    @cached_property
    def streams(self) -> tuple[Stream, Stream]:
        return make_streams(self.a, self.b)

    @cached_property
    def programs(self) -> list[tuple[int, Program, Program]]:
        """Each combination of two programs that served the same weights, with the first step that ran it."""
        found: dict[tuple[int, int], tuple[int, Program, Program]] = {}
        for k, a, b in self.steps():
            key = a.program, b.program
            if min(key) >= 0 and key not in found and (k == 1 or self.share_weights(k)):
                found[key] = k, self.a.programs[a.program], self.b.programs[b.program]
        return list(found.values())

    def share_weights(self, step: int) -> bool:
        """Whether both update some weight at this step. Not so where one is at its critic, and one at its generator."""
        return not self.b.updated(step).isdisjoint(self.partners.get(number) for number in self.a.updated(step))

    def tensors(self, step: int, *names: str) -> list[tuple[NDArray[np.float64], NDArray[np.float64]]] | None:
        """Return 'before', 'gradient' or 'after' of all weights, as one vector per run, if both kept that step."""
        first, second = self.a.snapshot(step), self.b.snapshot(step)
        if first is None or second is None:
            return None
        of_a, of_b = first[1], second[1]
        if not (has_weights(of_a) and has_weights(of_b)):
            return None
        shared = [(n, m) for n, m in self.partners.items() if f"before{n}" in of_a and f"before{m}" in of_b]
        if not shared or not self.same_shapes:
            # The same values may be divided among other tensors. Sorted by the weights, they line up.
            x, y = (np.argsort(_joined_by_name(side, "before")) for side in (of_a, of_b))
            if len(x) != len(y):
                return None
            return [(_joined_by_name(of_a, name)[x], _joined_by_name(of_b, name)[y]) for name in names]
        turned = {n: is_transposed(of_a[f"before{n}"], of_b[f"before{m}"]) for n, m in shared}
        return [
            (
                _joined([of_a[f"{name}{n}"].T if turned[n] else of_a[f"{name}{n}"] for n, _ in shared]),
                _joined([of_b[f"{name}{m}"] for _, m in shared]),
            )
            for name in names
        ]

    def unless_from_weights(self, fact: Fact) -> Fact:
        """A run may make its data with its model. So other rows or draws prove nothing once the weights have parted."""
        is_late = fact.step > max(self.divergence_step or 0, 1)
        return replace(fact, follows=ANYTHING, by_drift=True) if is_late else fact

    def data_places(self, step: int, first: str = "B") -> Places:
        """Where each run gets its batches: its DataLoader, or else its innermost loop."""
        locations = []
        for name, trace in self.sides if first == "A" else self.sides[::-1]:
            at = min(step, len(trace.steps))
            loader, program = trace.loader(at), trace.program(at)
            locations.append(
                (name, loader.location if loader else [*program.loops, program.input_location][0] if program else "")
            )
        return locations

    def datasets(self, step: int) -> Places:
        """Where each run's DataLoader gets a row, if it has one."""
        a, b = (loader.dataset_location if (loader := trace.loader(step)) else "" for trace in (self.a, self.b))
        return both(a, b)

    def precision(self, step: int) -> Precision:
        traces = self.a, self.b
        key = self.a.steps[step - 1].program, self.b.steps[step - 1].program
        if key not in self._precisions:
            # Compiled code and a step with no backward pass do not show their types, so the run's others stand in.
            own = [trace.program(step) for trace in traces]
            programs = [p for t, o in zip(traces, own, strict=True) for p in ([o] if o and o.dtypes else t.programs)]
            computed = [dtype for program in programs for dtype in program.dtypes]
            computed += ["tf32" for trace in traces if _uses_tf32(trace)]
            stored = [trace.weights[number].dtype for trace in traces for number in trace.ever_updated]
            self._precisions[key] = Precision.of(computed, stored, self.shown.measured)
        return self._precisions[key]


def _have_same_gradient(a: Step, b: Step) -> bool:
    """The sums are taken in float64, in an order that depends on the layout."""
    assert a.moments and b.moments
    return math.isclose(a.moments.gradient, b.moments.gradient, rel_tol=100 * DOUBLE)


def _uses_tf32(trace: Trace) -> bool:
    """By default CUDA allows it for cuDNN alone, which serves convolutions and recurrent layers."""
    flags = trace.ending.environment
    uses_cudnn = any((len(w.shape) > 2 and w.shape[0] > 1) or "weight_hh" in w.name for w in trace.weights)
    names = ["cuda.matmul.fp32_precision", *["cudnn.conv.fp32_precision"] * uses_cudnn]
    return flags.get("device", "cpu") not in ("cpu", "mps") and any(flags.get(name) == "tf32" for name in names)


def has_weights(arrays: NamedArrays) -> bool:
    return any(name.startswith("before") for name in arrays)


def is_transposed(of_a: NDArray[Any], of_b: NDArray[Any]) -> bool:
    if of_a.ndim != 2 or of_a.T.shape != of_b.shape:
        return False
    return of_a.shape != of_b.shape or gap(of_a.T, of_b) < 0.1 * gap(of_a, of_b)


def summary(x: NDArray[Any]) -> str:
    mean, spread = float(np.nanmean(x, dtype=np.float64)), float(np.nanstd(x, dtype=np.float64))
    return f"mean {mean if abs(mean) > 1e-6 * spread else 0:.5g} with spread {spread:.5g}"


def _by_shape(weight: Weight) -> tuple[int, ...]:
    return tuple(sorted(size for size in weight.shape if size != 1))


def _first_weights(trace: Trace) -> list[Weight]:
    """The weights used before any is updated a second time: with several optimizers, that takes several steps."""
    seen: set[int] = set()
    for step in range(1, len(trace.steps) + 1):
        if not seen.isdisjoint(updated := trace.updated(step)):
            return [weight for weight in trace.weights if weight.step < step]
        seen |= updated
    return trace.weights


def _size(weights: Sequence[Weight], only_trainable: bool = False) -> int:
    return sum(math.prod(weight.shape) for weight in weights if weight.trainable or not only_trainable)


def _joined_by_name(arrays: NamedArrays, name: str) -> NDArray[np.float64]:
    return _joined([array for key, array in arrays.items() if key.startswith(name)])


def _real(array: NDArray[Any]) -> NDArray[Any]:
    return np.stack([array.real, array.imag], axis=-1) if np.iscomplexobj(array) else array


def _joined(arrays: Sequence[NDArray[Any]]) -> NDArray[np.float64]:
    return np.concatenate([np.zeros(0), *map(_real, arrays)], axis=None, dtype=np.float64)
