"""The answer of a diff, as `diff --json` gives it."""

from dataclasses import dataclass, field
from typing import Any, Literal, get_args

FORMAT = 1

# In the order in which they are likely to matter.
Kind = Literal[
    "unseeded",
    "label_alignment",
    "target_shape",
    "optimized_parameters",
    "replica_sync",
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
    "weight_edit",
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
class Line:
    side: str
    where: str
    text: str


@dataclass(frozen=True)
class Operation:
    """The call on each side, with the arguments that differ, and how far apart the results are."""

    a: str | None
    b: str | None
    shape: list[int]
    max_abs: float | None  # these two are None if the results have no common shape
    max_rel: float | None  # `max_abs`, as a share of the largest value


@dataclass(frozen=True)
class Cause:
    kind: Kind
    step: int
    message: str
    where: list[str]
    evidence: dict[str, Any]  # A's and B's value
    lines: list[Line]  # `where`, with the source
    modules: list[str] = field(default_factory=list)  # dotted names of the modules or parameters concerned
    operation: Operation | None = None
    confirmed: bool | None = None  # whether B, given A's value at this place, then agreed with A. None: not tried


@dataclass(frozen=True)
class NonFinite:
    """Where the first NaN or infinity that reaches a result is made."""

    step: int
    where: str
    module: str
    operation: str = ""


@dataclass(frozen=True)
class ErrorSource:
    """A module, or a line outside any, and the rounding error that it adds."""

    where: str
    module: str
    operation: str  # the one that adds the most
    error: float  # as a share of the values there


@dataclass(frozen=True)
class Measurement:
    """What the float64 shadows show of one step's gradient, or of the results. Distances are shares of a length."""

    gap: float  # between A and B, as they computed
    exact_gap: float  # between their shadows
    errors: tuple[float, float]  # of each side, from its own shadow
    losses: tuple[list[ErrorSource], list[ErrorSource]]  # largest first
    step: int = 0  # 0 for results
    same_mathematics: bool = True
    is_copy: bool = False  # B's weights only come near A's, as when quantized. Its losses are then measured against A


@dataclass(frozen=True)
class Variation:
    """An operation that gives other bits in each run, from the same operands."""

    side: str
    where: str
    module: str
    operation: str
    setting: str  # that makes it repeat


@dataclass(frozen=True)
class TimedLine:
    where: str
    what: str
    seconds: float


@dataclass(frozen=True)
class Timing:
    """Seconds of training, and microseconds per update."""

    seconds: float
    data: float
    compute: float
    rest: float
    lines: list[TimedLine] = field(default_factory=list)  # largest first; only for a run that is plainly slower
    noise: float = 0.0  # the standard error of an update's time
    costs_more: bool = False  # its update does, also in short reruns in both orders

    @property
    def each(self) -> float:
        return self.data + self.compute + self.rest


@dataclass(frozen=True)
class Hunk:
    where: str
    ran: bool | None  # on either side. None if it is no Python, or only comments


@dataclass(frozen=True)
class WrittenPair:
    """A file of A's and one of B's that hold results."""

    paths: tuple[str, str]
    verdict: Verdict
    message: str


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
    ranks: tuple[int, int] = (1, 1)
    repeatable: tuple[bool | None, bool | None] = (None, None)  # bit for bit, as far as it was run again
    non_finite: tuple[NonFinite | None, NonFinite | None] = (None, None)
    offset: int = 0  # B resumes from A's weights after this many updates
    changes: list[Hunk] = field(default_factory=list)  # between two revisions
    precision: Measurement | None = None  # None if no shadows were taken
    steps_shadowed: int = 0
    blind_spot: float | None = None  # under `rounding`: how large a change could hide, where no exact shadow was had
    variations: list[Variation] = field(default_factory=list)
    interrupted: bool = False  # by Ctrl-C
    files: list[WrittenPair] = field(default_factory=list)
