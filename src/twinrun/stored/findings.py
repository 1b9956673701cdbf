"""The answer for two checkpoints or two logs, as `diff --json` gives it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

FORMAT = 1

Verdict = Literal["identical", "rounding", "different"]
_MILDEST_FIRST: tuple[Verdict, ...] = ("identical", "rounding", "different")


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    return max(verdicts, key=_MILDEST_FIRST.index, default="identical")


@dataclass(frozen=True, kw_only=True)
class TensorDifference:
    """In each pair, None stands for a side that lacks the tensor."""

    names: tuple[str | None, str | None]
    shapes: tuple[list[int] | None, list[int] | None]
    dtypes: tuple[str | None, str | None]
    verdict: Verdict
    max_abs: float | None = None  # over the places where both are finite. None for text, or without a common shape
    max_rel: float | None = None  # `max_abs`, as a share of the largest value
    unequal: int | None = None  # how many values

    @property
    def name(self) -> str:
        return self.names[0] or self.names[1] or ""


@dataclass(frozen=True, kw_only=True)
class CurveDifference:
    tags: tuple[str | None, str | None]
    verdict: Verdict
    parts_at: int | None = None  # the first logged step with a gap beyond rounding, or that lies past one side's end
    agrees_until: int | None = None  # the last step before it that both logged
    values: tuple[float | None, float | None] = (None, None)  # at `parts_at`; None for a side that has ended
    max_rel: float | None = None  # the largest gap, as a share of the largest value

    @property
    def tag(self) -> str:
        return self.tags[0] or self.tags[1] or ""


@dataclass(frozen=True, kw_only=True)
class StoredDiagnosis:
    format: int = FORMAT
    verdict: Verdict
    sides: tuple[str, str]
    summary: list[str]  # the sentences that go with the verdict
    tensors: list[TensorDifference] = field(default_factory=list)  # largest gap first
    curves: list[CurveDifference] = field(default_factory=list)  # earliest first
    settings: dict[str, tuple[Any, Any]] = field(default_factory=dict)  # they do not decide the verdict
    non_finite_tensors: tuple[list[str], list[str]] = field(default_factory=lambda: ([], []))
    notes: list[str] = field(default_factory=list)
    next_step: str | None = None  # the command that can prove a cause, with A.py and B.py for the user's scripts
    folder: str = ""
