"""Two traces side by side, with what every check needs to know about them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from twinrun.diagnosis.rows import Stream, make_streams
from twinrun.trace.records import MODULUS, Program, Step, Weight
from twinrun.trace.trace import Trace

EPSILON = float(np.finfo(np.float32).eps)


@dataclass
class Pair:
    a: Trace
    b: Trace

    @property
    def sides(self) -> tuple[tuple[str, Trace], tuple[str, Trace]]:
        return ("A", self.a), ("B", self.b)

    @property
    def common(self) -> int:
        return min(len(self.a.steps), len(self.b.steps))

    def steps(self) -> Iterator[tuple[int, Step, Step]]:
        return zip(range(1, self.common + 1), self.a.steps, self.b.steps, strict=False)

    @cached_property
    def one_goes_on(self) -> bool:
        """Whether one run truly ended before the other, and was not just stopped by a limit."""
        shorter = min(self.a, self.b, key=lambda trace: len(trace.steps))
        return len(self.a.steps) != len(self.b.steps) and shorter.complete

    @cached_property
    def same_start(self) -> bool:
        first, second = _first_weights(self.a), _first_weights(self.b)
        if (sum(w.digest for w in first) - sum(w.digest for w in second)) % MODULUS == 0:
            return _size(first) == _size(second) or _size(first, True) == _size(second, True)
        # What one script keeps as a frozen parameter, the other may keep as a constant.
        return all(
            {weight.digest for weight in ours if weight.trainable} <= {weight.digest for weight in theirs}
            for ours, theirs in ((first, self.b.weights), (second, self.a.weights))
        )

    @cached_property
    def parting(self) -> int | None:
        """The first of the common steps after which the weights differ; 0 if they start apart."""
        return next((k for k, a, b in self.steps() if a.change != b.change), None) if self.same_start else 0

    @property
    def first_divergent_step(self) -> int | None:
        return self.common + 1 if self.parting is None and self.one_goes_on else self.parting

    @cached_property
    def partners(self) -> dict[int, int]:
        """Map A's weights to B's: by their first values, and failing that by shape, in order of use."""
        partners: dict[int, int] = {}
        for key in (lambda w: (w.digest, math.prod(w.shape)), lambda w: tuple(sorted(s for s in w.shape if s != 1))):
            free: dict[object, list[int]] = {}
            for number, weight in enumerate(self.b.weights):
                if number not in partners.values():
                    free.setdefault(key(weight), []).append(number)  # type: ignore[no-untyped-call]
            for number, weight in enumerate(self.a.weights):
                if number not in partners and (candidates := free.get(key(weight))):  # type: ignore[no-untyped-call]
                    partners[number] = candidates.pop(0)
        return partners

    @property
    def same_shapes(self) -> bool:
        return all(n in self.partners for n in range(len(_first_weights(self.a)))) and all(
            n in self.partners.values() for n in range(len(_first_weights(self.b)))
        )

    @cached_property
    def streams(self) -> tuple[Stream, Stream]:
        return make_streams(self.a, self.b)

    @cached_property
    def programs(self) -> list[tuple[int, Program, Program]]:
        """Each combination of two programs that served the same weights, with the first step that ran it."""
        found: dict[tuple[int, int], tuple[int, Program, Program]] = {}
        for k, a, b in self.steps():
            if min(a.program, b.program) >= 0 and (a.program, b.program) not in found:
                ours = {self.partners.get(number) for number in self.a.updated(k)}
                if k == 1 or not ours.isdisjoint(self.b.updated(k)):
                    found[a.program, b.program] = k, self.a.programs[a.program], self.b.programs[b.program]
        return list(found.values())

    def tensors(self, step: int, *names: str) -> list[tuple[NDArray[np.float64], NDArray[np.float64]]] | None:
        """Return 'before', 'gradient' or 'after' of all weights, as one vector per run, if both kept that step."""
        first, second = self.a.snapshot(step), self.b.snapshot(step)
        if first is None or second is None:
            return None
        ours, theirs = first[1], second[1]
        shared = [(n, m) for n, m in self.partners.items() if f"before{n}" in ours and f"before{m}" in theirs]
        if not shared or not self.same_shapes:  # the same values may be divided among other tensors
            flat = [
                [_joined([v for key, v in side.items() if key.startswith(n)]) for side in (ours, theirs)] for n in names
            ]
            befores = [_joined([v for key, v in side.items() if key.startswith("before")]) for side in (ours, theirs)]
            if befores[0].shape != befores[1].shape:
                return None
            return [(x[np.argsort(befores[0])], y[np.argsort(befores[1])]) for x, y in flat]
        turned = {n: is_transposed(ours[f"before{n}"], theirs[f"before{m}"]) for n, m in shared}
        return [
            (
                _joined([ours[f"{name}{n}"].T if turned[n] else ours[f"{name}{n}"] for n, _ in shared]),
                _joined([theirs[f"{name}{m}"] for _, m in shared]),
            )
            for name in names
        ]

    def tolerance(self, step: int) -> float:
        """How far apart rounding alone may put two gradients, as a share of their length."""
        programs = [trace.program(min(step, len(trace.steps))) for trace in (self.a, self.b)]
        return 5e-2 if any("16" in dtype for program in programs if program for dtype in program.dtypes) else 1e-4


def is_transposed(ours: NDArray[Any], theirs: NDArray[Any]) -> bool:
    if ours.ndim != 2 or ours.T.shape != theirs.shape:
        return False
    return ours.shape != theirs.shape or gap(ours.T, theirs) < 0.1 * gap(ours, theirs)


def gap(first: NDArray[Any], second: NDArray[Any]) -> float:
    """The distance between two arrays, as a share of the longer one."""
    if first.size != second.size:
        return math.inf
    first, second = np.nan_to_num(first.ravel()), np.nan_to_num(second.ravel())
    with np.errstate(over="ignore", invalid="ignore"):
        return float(np.linalg.norm(first - second) / (max(np.linalg.norm(first), np.linalg.norm(second)) or 1))


def factor_between(first: NDArray[Any], second: NDArray[Any], tolerance: float) -> float | None:
    """Return c if second = c * first."""
    if first.size != second.size or not first.any():
        return None
    factor = float(first.ravel() @ second.ravel() / (first.ravel() @ first.ravel()))
    return factor if factor and gap(factor * first, second) < tolerance else None


def both(first: str, second: str) -> list[tuple[str, str]]:
    """List two sites, B's first: B is usually the script that was changed."""
    return [("B", second), ("A", first)]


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


def _joined(arrays: Sequence[NDArray[Any]]) -> NDArray[np.float64]:
    return np.concatenate([np.zeros(0), *arrays], axis=None, dtype=np.float64)
