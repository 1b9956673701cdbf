"""How far apart rounding alone may put two numbers. Every such limit is here, and comes from a dtype's epsilon."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

EPSILON = {"float64": 2.0**-52, "float32": 2.0**-23, "float16": 2.0**-10, "tf32": 2.0**-10, "bfloat16": 2.0**-7}
SINGLE = EPSILON["float32"]

STORED = 2 * SINGLE  # a number that was stored in single precision, against the exact one
SETTING = 8 * SINGLE  # a rate or a constant that may have been worked out in single precision
SKETCH = 16 * SINGLE  # of a typical row's sketch
SAME_GRADIENT = 32 * SINGLE  # from the same weights, by the same mathematics
SCORE = 84 * SINGLE  # a score from equal weights, summed in another order
ESTIMATE = 3 * math.sqrt(SINGLE)  # a factor or a limit that was inferred from its effects
PROJECTION = 5  # a sum with random signs moves by less than so many times the length of the change
LEAP = 1000  # rounding errors grow step by step. A gap that widens so many times at once is something else


def sketch_tolerance(width: int) -> float:
    """A sketch is a sum over a row. Each device adds in its own order, and errors grow with the width's root."""
    return max(SKETCH, SINGLE * math.sqrt(width))


@dataclass(frozen=True)
class Precision:
    """The epsilons of the coarsest types in which a step computes, and stores its weights."""

    computed: float
    stored: float

    @staticmethod
    def of(computed: Iterable[str], stored: Iterable[str]) -> "Precision":
        weights = max((EPSILON.get(name, SINGLE) for name in stored), default=SINGLE)
        return Precision(max([weights, *(EPSILON.get(name, SINGLE) for name in computed)]), weights)

    @property
    def step(self) -> float:
        """For one step's loss or gradient, as a share of its size. A long computation keeps over half its digits."""
        return math.sqrt(self.computed) / 4

    @property
    def floor(self) -> float:
        """Near a minimum a gradient is a small difference of large terms. This is a share of the largest so far."""
        return 8 * min(self.computed, SINGLE)

    @property
    def score(self) -> float:
        """For a score from weights that rounding has parted."""
        return 3 * self.step
