"""How far apart rounding alone may put two numbers. Every such limit is here.

Where both runs have float64 shadows, only the first group counts. The rest come from a type's epsilon, and are for what
has no shadow: a saved trace, the steps that only the records screen, and all that follows an opaque kernel.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass

EPSILON = {"float64": 2.0**-52, "float32": 2.0**-23, "float16": 2.0**-10, "tf32": 2.0**-10, "bfloat16": 2.0**-7}
EPSILON |= {"float8_e4m3fn": 2.0**-3, "float8_e5m2": 2.0**-2}
SINGLE = EPSILON["float32"]
DOUBLE = EPSILON["float64"]

EXACT = 1e-10  # shadows of the same mathematics have been seen up to 1e-14 apart, and a real change seldom under 1e-6
LARGER_ERROR = 2  # a rounding error of so many times another is more than chance
MUCH_LARGER_ERROR = 4  # and this many times is a loss of precision. Torch's compiler tests allow 2 or 3
UNSTABLE = 10  # the same, where no type differs to account for it
FEW = 32  # the error of fewer numbers may be small or large by luck
OTHER_SPREAD = 3  # chance does not make the spread of one draw so many times another's,
ENOUGH_FOR_A_SPREAD = 64  # given so many numbers
MEASURED = 3  # times the widest gap that shadows have shown to be rounding: the limit for steps that have none

STORED = 2 * SINGLE  # a number that was stored in single precision, against the exact one
SETTING = 8 * SINGLE  # a rate or a constant that may have been worked out in single precision
SKETCH = 16 * SINGLE  # of a typical row's sketch
SAME_GRADIENT = 32 * SINGLE  # from the same weights, by the same mathematics
SCORE = 84 * SINGLE  # a score from equal weights, summed in another order
ESTIMATE = 3 * math.sqrt(SINGLE)  # a factor or a limit that was inferred from its effects
PROJECTION = 5  # a sum with random signs moves by less than so many times the length of the change
LEAP = 1000  # rounding errors grow step by step. A gap that widens so many times at once is something else
MAGNIFIED = 100  # an operation makes an error in its inputs at most about so much larger
OTHER_KERNELS = 30  # they round in other ways, so a gap that comes from rounding varies so much
ROW = 10  # times the limit for a whole result: that for each of its rows

# Without shadows, a step cannot begin from the same weights, nor can a tipped ReLU be told from a fault.
DRIFTED = 1e-2  # values that are further apart than this have not just drifted
DRIFT_IN_VALUES = 30  # times the weights' distance: the limit for a step's values, and a third of it the floor
DRIFT_IN_GRADIENTS = 10  # times the usual limit, once rounding has parted the weights
TIPPED = 100  # times the usual limit: what a few ReLUs, tipped the other way, do to the gradient of a large model


def roundoff(dtype: str) -> float:
    """The usual error of a tensor that has been rounded to a type once."""
    return EPSILON.get(dtype, 0.0) / 4.8


def floor(epsilon: float) -> float:
    """Any respelling may move a value so far."""
    return max(8 * epsilon, EXACT)


def limit(epsilon: float) -> float:
    """Rounding alone may move a value so far. A long computation keeps over half its digits."""
    return math.sqrt(epsilon) / 4


def sketch_tolerance(width: int) -> float:
    """A sketch is a sum over a row. Each device adds in its own order, and errors grow with the width's root."""
    return max(SKETCH, SINGLE * math.sqrt(width))


@dataclass(frozen=True)
class Precision:
    """The epsilons of the coarsest types in which a step computes, and stores its weights."""

    computed: float
    stored: float
    measured: float = 0.0  # the widest gap of a step that shadows have shown to be rounding

    @staticmethod
    def of(computed: Iterable[str], stored: Iterable[str], measured: float = 0.0) -> "Precision":
        weights = max((EPSILON.get(name, SINGLE) for name in stored), default=SINGLE)
        return Precision(max([weights, *(EPSILON.get(name, SINGLE) for name in computed)]), weights, measured)

    @property
    def step(self) -> float:
        """For one step's loss or gradient, as a share of its size."""
        return max(limit(self.computed), MEASURED * self.measured)

    @property
    def floor(self) -> float:
        """Near a minimum a gradient is a small difference of large terms. This is a share of the largest so far."""
        return 8 * min(self.computed, SINGLE)

    @property
    def score(self) -> float:
        """For a score from weights that rounding has parted."""
        return 3 * limit(self.computed)
