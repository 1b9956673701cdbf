"""Two traces side by side, with what every check needs to know about them."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from twinrun.diagnosis.rows import Stream, make_streams
from twinrun.trace.records import MODULUS, Program, Step, Weight
from twinrun.trace.trace import NamedArrays, Trace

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
    def divergence_step(self) -> int | None:
        """The first of the common steps after which the weights differ; 0 if they start apart."""
        return next((k for k, a, b in self.steps() if a.change != b.change), None) if self.same_start else 0

    @property
    def first_divergent_step(self) -> int | None:
        return self.common + 1 if self.divergence_step is None and self.one_goes_on else self.divergence_step

    @cached_property
    def partners(self) -> dict[int, int]:
        """Map A's weights to B's: by their first values, and failing that by shape, in order of use."""
        partners: dict[int, int] = {}
        for key in (_by_value, _by_shape):
            free, taken = defaultdict(list), set(partners.values())
            for number, weight in enumerate(self.b.weights):
                if number not in taken:
                    free[key(weight)].append(number)
            for number, weight in enumerate(self.a.weights):
                if number not in partners and (candidates := free[key(weight)]):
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
        if not shared or not self.same_shapes:
            # The same values may be divided among other tensors. Sorted by the weights, they line up.
            x, y = (np.argsort(_joined_by_name(side, "before")) for side in (ours, theirs))
            if len(x) != len(y):
                return None
            return [(_joined_by_name(ours, name)[x], _joined_by_name(theirs, name)[y]) for name in names]
        turned = {n: is_transposed(ours[f"before{n}"], theirs[f"before{m}"]) for n, m in shared}
        return [
            (
                _joined([ours[f"{name}{n}"].T if turned[n] else ours[f"{name}{n}"] for n, _ in shared]),
                _joined([theirs[f"{name}{m}"] for _, m in shared]),
            )
            for name in names
        ]

    def data_locations(self, step: int, first: str = "B") -> list[tuple[str, str]]:
        """Where each run gets its batches: its DataLoader, or else its innermost loop."""
        locations = []
        for name, trace in self.sides if first == "A" else self.sides[::-1]:
            at = min(step, len(trace.steps))
            loader, program = trace.loader(at), trace.program(at)
            locations.append(
                (name, loader.location if loader else [*program.loops, program.input_location][0] if program else "")
            )
        return locations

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
    """List two locations, B's first: B is usually the script that was changed."""
    return [("B", second), ("A", first)]


def _by_value(weight: Weight) -> tuple[int, ...]:
    return weight.digest, math.prod(weight.shape)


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
