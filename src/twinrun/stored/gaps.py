"""How far apart two tensors of one shape are, and whether rounding accounts for that.

Each value is judged by itself, so one bad row among many counts. The work goes block by block, so that the copies in
double precision stay small.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from twinrun.stored.findings import Verdict, worst

_ULPS = 64  # a sum that is taken in another order moves by a few units in the last place
SINGLE_LIMIT = _ULPS * torch.finfo(torch.float32).eps

_SMALLER_TYPES = (torch.bfloat16, torch.float16, torch.float32)
_BLOCK = 2**18  # values
_FEWEST_ROWS = 16  # from which a column's typical size can be told
_MOST_DECIMALS = 8


@dataclass(frozen=True, kw_only=True)
class Gap:
    verdict: Verdict
    unequal: int  # how many values
    max_abs: float  # over the places where both are finite
    largest: float
    casts: frozenset[tuple[str, torch.dtype]]  # ("B", bfloat16) if B's values are exactly A's, rounded to bfloat16

    @property
    def max_rel(self) -> float:
        if not self.largest:
            return 0.0
        return self.max_abs / self.largest


def measure(a: Tensor, b: Tensor, rounding: float = 0.0, computed_in: torch.dtype = torch.float64) -> Gap:
    """`rounding` is a relative gap that the caller knows to be harmless, beyond what the types allow."""
    limit = _limit([a.dtype, b.dtype, computed_in], rounding)
    casts = _possible_casts(a.dtype, b.dtype)
    verdict: Verdict = "identical"
    unequal = 0
    max_abs = 0.0
    largest = 0.0
    non_finite_agree = True
    for stored_a, stored_b in zip(blocks(a), blocks(b), strict=True):
        if stored_a.dtype == stored_b.dtype and torch.equal(stored_a, stored_b):
            largest = max(largest, _largest(finite(stored_a)))
            continue
        block = _Block(stored_a, stored_b)
        unequal += int(block.unequal.count_nonzero())
        max_abs = max(max_abs, _largest(block.gap))
        largest = max(largest, _largest(block.size))
        non_finite_agree &= block.non_finite_agree()
        casts = {cast for cast in casts if block.is_cast(*cast)}
        if verdict != "different":
            verdict = worst([verdict, block.verdict(limit, may_tip=rounding > 0)])
    # A value that merely looks rounded, as 1.0 does beside 1.001, is no proof of a cast. Its stored type is.
    is_cast = ("B", b.dtype) in casts or ("A", a.dtype) in casts
    if not non_finite_agree:
        verdict = "different"
    elif is_cast and unequal:
        verdict = "rounding"
    return Gap(verdict=verdict, unequal=unequal, max_abs=max_abs, largest=largest, casts=frozenset(casts))


def blocks(tensor: Tensor) -> tuple[Tensor, ...]:
    """Cut a tensor into matrices. Their columns are its last axis, if that leaves enough rows in each."""
    if not tensor.numel():
        return ()
    width = 1
    if tensor.ndim > 1 and tensor.shape[-1] * _FEWEST_ROWS <= min(tensor.numel(), _BLOCK):
        width = tensor.shape[-1]
    return tensor.reshape(-1, width).tensor_split(max(1, tensor.numel() // _BLOCK))


def finite(block: Tensor) -> Tensor:
    """Return the values in double precision, with zero for NaN and infinity."""
    return block.double().nan_to_num(nan=0.0, posinf=0.0, neginf=0.0)


def is_finite(tensor: Tensor) -> bool:
    return all(block.double().abs().max().isfinite() for block in blocks(tensor))


def last_digit(values: Tensor) -> Tensor:
    """For each column, return 0.01 if it was rounded to two decimals, 1 for whole numbers, and so on; or else 0."""
    unit = torch.zeros(values.shape[1], dtype=torch.float64)
    for decimals in range(_MOST_DECIMALS, -1, -1):
        fits = (values.round(decimals=decimals) == values).all(dim=0)
        unit[fits] = 10.0**-decimals
    return unit


class _Block:
    """The same rows of both tensors."""

    def __init__(self, a: Tensor, b: Tensor) -> None:
        self.a = a.double()
        self.b = b.double()
        self.epsilon = max(_epsilon(a.dtype), _epsilon(b.dtype))
        self.has_integers = not (a.is_floating_point() and b.is_floating_point())
        self.unequal = ~_equal(self.a, self.b)
        if self.has_integers:  # double precision cannot tell the largest of them apart
            self.unequal |= a.long() != b.long()
        self.size = finite(torch.maximum(self.a.abs(), self.b.abs()))  # zero where either is NaN or infinite
        self.gap = (self.a - self.b).abs().masked_fill(self.size == 0, 0.0)

    def non_finite_agree(self) -> bool:
        return not (self.unequal & (self.size == 0)).any()

    def is_cast(self, side: str, dtype: torch.dtype) -> bool:
        if side == "B":
            return bool(_equal(self.a.to(dtype).double(), self.b).all())
        return bool(_equal(self.b.to(dtype).double(), self.a).all())

    def verdict(self, limit: float, may_tip: bool) -> Verdict:
        if not self.unequal.any():
            return "identical"
        if self.has_integers:
            return "different"
        unit = last_digit(finite(torch.cat([self.a, self.b])))
        if (self.unequal & self._is_whole(unit)).any():
            return "different"
        allowed = limit * torch.maximum(self.size, self._typical_size())
        if (self.gap <= allowed).all() or (may_tip and self._only_tipped(allowed, unit)):
            return "rounding"
        return "different"

    def _only_tipped(self, allowed: Tensor, unit: Tensor) -> bool:
        """Rounding tips the last digit of a printed number, with a chance of allowed / unit. More tips are a change."""
        tips = (self.gap > allowed).sum(dim=0)
        has_few_digits = self.size.amax(dim=0) < 100 * unit
        too_many = (tips * unit > allowed.sum(dim=0)) | (has_few_digits & (tips > 0))
        too_far = self.gap > allowed + 1.001 * unit
        return not (too_many.any() or too_far.any())

    def _typical_size(self) -> Tensor:
        """A value near zero is a small difference of larger terms, and carries their error. Return their size.

        Neither a mask of huge values that both sides share, nor a column in larger units, may raise it.
        """
        of_columns = self.size.median(dim=0).values
        return of_columns.clamp(max=self.size[self.unequal].median())

    def _is_whole(self, unit: Tensor) -> Tensor:
        """Find counts and labels that are stored as floats. Any float is whole once it is large enough."""
        spacing = self.size * self.epsilon
        in_whole_column = (unit == 1) & (spacing.amax(dim=0) < 2)
        both_whole = (self.a.frac() == 0) & (self.b.frac() == 0)
        return in_whole_column | (both_whole & (spacing < 1e-3))


def _equal(a: Tensor, b: Tensor) -> Tensor:
    return (a == b) | (a.isnan() & b.isnan())


def _largest(values: Tensor) -> float:
    return float(values.abs().max())


def _epsilon(dtype: torch.dtype) -> float:
    if dtype.is_floating_point:
        return torch.finfo(dtype).eps
    return math.inf


def _limit(dtypes: list[torch.dtype], rounding: float) -> float:
    """Half precision gets no more room than single, as a whole fine-tuning fits within a few of its last places."""
    epsilon = max(map(_epsilon, dtypes))
    limit = min(_ULPS * epsilon, SINGLE_LIMIT)
    if rounding:  # which can tip the last place of any type
        return max(limit, rounding, epsilon)
    return limit


def _possible_casts(a: torch.dtype, b: torch.dtype) -> set[tuple[str, torch.dtype]]:
    if not (a.is_floating_point and b.is_floating_point):
        return set()
    casts = {("B", dtype) for dtype in (*_SMALLER_TYPES, b) if dtype != a and dtype.itemsize <= a.itemsize}
    return casts | {("A", dtype) for dtype in (*_SMALLER_TYPES, a) if dtype != b and dtype.itemsize <= b.itemsize}
