"""How much rounding has got into each shadow.

A shadow is exact only if all that it is made from is. Rounding gets in at three kinds of place:

1. A value that is its own shadow: a constant, a batch from NumPy, an older tensor. It does no harm if the other run was
   given the very same bits. If that has them nearly, their distance is the blur. Else it is their type's epsilon.
2. An opaque operation, which brings in all the rounding that led up to it.
3. A number that has left torch, as by `item`, and comes back as an argument.

All that is made from a blurred value is as blurred, until the other run turns out to have the same bits again. The blur
then takes the place of a type's epsilon, in the limits by which values are matched.
"""

import math

import numpy as np

from twinrun.diagnosis import tolerances
from twinrun.diagnosis.by_value.matching import Run
from twinrun.diagnosis.tolerances import DOUBLE, EPSILON
from twinrun.recording.tape import NUMBER, READ, Entry, Tape, unmasked

_SELECTIONS = ("index", "index_select")
_LITERAL_DIGITS = 6  # a number with more was computed, and not written down


def exact_runs(a: Tape, b: Tape, coarsest: float, drifted: bool) -> tuple[Run, Run]:
    """Return the runs of two tapes' shadows. `drifted`: rounding had parted the runs before the shadows began."""
    a, b = a.exact(), b.exact()
    runs = Run.pair(a, b, coarsest)
    for run, by_type in zip(runs, Run.pair(a, b, coarsest), strict=True):
        run.blur = _Blur(by_type, drifted).of_all()
    return runs


class _Blur:
    def __init__(self, run: Run, drifted: bool) -> None:
        self._run = run
        self._drifted = drifted
        self._others_bits = {_bits(entry) for entry in run.other.tape.entries if entry.sums}
        self._others_numbers = {number for entry in run.other.tape.entries for number in _computed_numbers(entry)}
        self._found: list[float] = []
        self._left_torch = 0.0  # the largest error of a number that has done so
        self._coarsest = 0.0  # the epsilon of all that has been computed

    def of_all(self) -> list[float]:
        for position, entry in enumerate(self._run.tape.entries):
            blur = self._of(position)
            if entry.shadowing and _bits(entry) in self._others_bits:
                blur = DOUBLE
            self._found.append(max(blur, DOUBLE))
            self._note(position)
        return self._found

    def _of(self, position: int) -> float:
        run, entry = self._run, self._run[position]
        if entry.dtype == NUMBER:
            return 0.0
        if not entry.shadowing:
            return run.epsilons[position]
        if entry.shadowing == "opaque":
            return max(run.epsilons[position], 0.0 if entry.inputs else self._coarsest)
        if entry.shadowing == "given":
            return self._of_given(position)
        inherited = [self._found[source] for source in run.inputs(position)]
        if self._is_part_of_given(position):
            inherited.append(self._of_given(position))
        if entry.shadowing == "single":
            inherited.append(tolerances.SINGLE)
        has_returned = not self._others_numbers.issuperset(_computed_numbers(entry))
        return max([*inherited, self._left_torch if has_returned else 0.0])

    def _is_part_of_given(self, position: int) -> bool:
        """A data set may differ in one row, and only by rounding in the batch that is taken from it."""
        entry = self._run[position]
        sources = self._run.inputs(position)
        if not sources or entry.weight or not (entry.rearranges or entry.operation in _SELECTIONS):
            return False
        whole = self._run[self._run.original(sources[0])]
        return whole.shadowing == "given" and entry.size < whole.size and _bits(whole) not in self._others_bits

    def _of_given(self, position: int) -> float:
        entry = self._run[position]
        if _bits(entry) in self._others_bits or _is_round(entry):
            return 0.0
        own = EPSILON.get(entry.dtype, tolerances.SINGLE)
        if entry.weight:  # it has been rounded once, where other data has been computed
            allowed = max(own / 2, tolerances.SETTING)
        else:
            allowed = tolerances.limit(max(own, self._left_torch, tolerances.SINGLE))
        if self._drifted:
            allowed = max(allowed, tolerances.DRIFTED)
        apart = self._run.distance(position)
        if apart <= allowed:
            return apart
        is_another = entry.weight or (math.isfinite(apart) and entry.size > tolerances.FEW)
        return 0.0 if is_another else max(own, self._left_torch)

    def _note(self, position: int) -> None:
        run, entry = self._run, self._run[position]
        if entry.error and not entry.rearranges:
            self._coarsest = max(self._coarsest, run.epsilons[position])
        if entry.operation not in (READ, "item") or not entry.inputs:
            return
        source = run[entry.inputs[0]]
        if source.shadowing and source.error:
            self._left_torch = max(self._left_torch, min(source.error, 1.0), tolerances.roundoff(source.dtype))
        elif not source.shadowing and self._drifted and not _is_round(source):  # in an earlier step
            self._left_torch = max(self._left_torch, run.epsilons[entry.inputs[0]])


def _bits(entry: Entry) -> tuple[int, int]:
    return entry.size, entry.checksum


def _is_round(entry: Entry) -> bool:
    """Whole numbers, halves and masks are the same in every type."""
    if entry.values is None:
        return False
    values = unmasked(entry.values.astype(np.float64))
    return bool(np.array_equal(2 * values, np.round(2 * values)))


def _computed_numbers(entry: Entry) -> list[float]:
    if entry.dtype == NUMBER:
        return []
    arguments = [value if isinstance(value, list) else [value] for value in entry.arguments.values()]
    numbers = [number for values in arguments for number in values if isinstance(number, float)]
    return [number for number in numbers if math.isfinite(number) and float(f"{number:.{_LITERAL_DIGITS}g}") != number]
