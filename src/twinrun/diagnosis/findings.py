"""What a diff finds."""

from dataclasses import dataclass, field
from typing import Any, Literal, get_args

FORMAT = 1

# In the order in which they are likely to matter.
Kind = Literal[
    "unseeded",
    "label_alignment",
    "target_shape",
    "optimized_parameters",
    "stale_gradients",
    "architecture",
    "loss_function",
    "train_eval_mode",
    "learning_rate",
    "optimizer",
    "step_count",
    "input_values",
    "data_split",
    "batch_size",
    "gradient_transform",
    "optimizer_state",
    "dropped_samples",
    "initial_weights",
    "batch_order",
    "rng_stream",
    "dtype",
    "evaluation",
    "unexplained",
]
KINDS: tuple[Kind, ...] = get_args(Kind)
Verdict = Literal["identical", "rounding", "different"]


@dataclass(frozen=True)
class Candidate:
    """A difference between the runs, which may yet prove harmless, or a consequence of another."""

    kind: Kind
    step: int
    message: str
    locations: list[tuple[str, str]]  # ("A" or "B", location), the likeliest place for the fix first
    values: tuple[object, object] = (None, None)
    follows_from: frozenset[Kind] = frozenset()  # it is a consequence if one of these comes no later
    factor: float | None = None  # if it only scales the update: B's against A's
    moves_weights: bool = True


@dataclass(frozen=True)
class Line:
    side: str
    where: str
    text: str


@dataclass(frozen=True)
class Cause:
    kind: Kind
    step: int
    message: str
    where: list[str]
    evidence: dict[str, Any]  # A's and B's value
    lines: list[Line]  # `where`, with the source


@dataclass(frozen=True)
class Timing:
    """Seconds of training, and microseconds per update."""

    seconds: float
    data: float
    compute: float
    rest: float


@dataclass(frozen=True)
class Diagnosis:
    format: int
    verdict: Verdict
    first_divergent_step: int | None
    steps: tuple[int, int]
    causes: list[Cause]
    sides: tuple[str, str]
    same: list[str]
    timing: tuple[Timing, Timing]
    complete: bool  # false if a limit stopped a run; the verdict then covers `steps_compared`
    steps_compared: int
    settings: dict[str, tuple[Any, Any]] = field(default_factory=dict)  # those of two run folders that differ
    versions: dict[str, tuple[Any, Any]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    next_step: str | None = None  # the command that tells whether the difference matters
    folder: str = ""
