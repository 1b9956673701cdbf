"""What the checks find. A fact holds evidence; `roots.py` decides which are causes, and `report/` finds the words."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal, dataclass_transform

from twinrun.diagnosis.findings import Kind

Places = list[tuple[str, str]]  # ("A" or "B", location), the likeliest place for the fix first
Calls = tuple[str, str] | None  # the first operation that differs, in A and in B
Aspect = Literal["initial weights", "rows", "model", "loss", "optimizer"]


@dataclass(frozen=True)
class Agreement:
    """A check has shown that the runs are alike in this."""

    aspect: Aspect


@dataclass_transform(frozen_default=True, kw_only_default=True)
class _Typed:
    kind: ClassVar[Kind]
    moves_weights: ClassVar[bool] = True

    def __init_subclass__(cls, kind: Kind | None = None, moves_weights: bool | None = None) -> None:
        dataclass(cls, frozen=True, kw_only=True)
        if kind is not None:
            cls.kind = kind
        if moves_weights is not None:
            cls.moves_weights = moves_weights


class Fact(_Typed):
    """A difference between the runs, which may yet prove harmless, or a consequence of another."""

    step: int
    places: Places
    values: tuple[Any, Any] = (None, None)  # A's and B's
    side: str = "B"  # the run that does the odd thing, where one does
    modules: tuple[str, ...] = ()
    factor: float | None = None  # if it only scales the update: B's against A's


# The start.


class OtherStart(Fact, kind="initial_weights"):
    differing: int
    tensors: int
    by_seed: bool = False  # `values` are the seeds


class RearrangedStart(Fact, kind="initial_weights"):
    """A tensor holds the same values in other places."""


class OtherShapes(Fact, kind="architecture"):
    """`values` are the numbers of weights."""

    shapes: tuple[list[int] | None, list[int] | None]  # of the first tensor without a counterpart


class OtherFirstLayer(OtherShapes):
    """The only tensor to differ fits the number of features."""


# The data.


class OtherBatchSize(Fact, kind="batch_size"): ...


class OtherSplit(Fact, kind="data_split"):
    shared: int


class OtherDatasetSize(Fact, kind="data_split"): ...


class DroppedRows(Fact, kind="dropped_samples"):
    short_batch: bool  # else the same rows in each pass


class SkippedBatch(Fact, kind="dropped_samples"):
    rows: int


class OtherOrder(Fact, kind="batch_order"):
    """`values` say how each run orders its rows: "fixed", "shuffled", the draw that does it, or None if unknown."""


class OtherInputs(Fact, kind="input_values"):
    calls: tuple[str, str] | None = None  # a side, and an operation on the data that only it makes


class OtherTargets(Fact, kind="input_values"): ...


class OtherLabels(Fact, kind="label_alignment"):
    unsteady: str | None  # the run that gives one row different labels at different times


class OtherExperience(Fact, kind="input_values"):
    """Both act on their model's output, as in reinforcement learning, and meet other data once the weights part."""


# Chance.


class Unseeded(Fact, kind="unseeded"):
    """One of these per run that is not repeatable. `values` are the two seeds, if those differ."""

    shows_in: Kind | None  # None for a trace, which cannot be run again
    source: Literal["seed", "no seed", "seeded late", "new generator", "hashing"] | None
    generator: str = ""


class ShiftedDraws(Fact, kind="rng_stream"):
    drawn: str  # "order", "inputs", or the function that makes the noise
    reason: Literal["workers", "seed", "reseeded", "extra draw", "more draws", "unknown"]
    detail: Any = None  # both runs' workers or seeds, the extra draw (with both counts), or the generator's name


class RedrawnInBackward(Fact, kind="rng_stream"): ...


class CompiledDraws(Fact, kind="rng_stream"): ...


# The model and the loss.


class OtherPrecision(Fact, kind="dtype"):
    of_weights: bool


class SkippedUpdates(Fact, kind="dtype"): ...


class Broadcast(Fact, kind="target_shape"):
    shapes: tuple[list[int], list[int]]


class OtherModel(Fact, kind="architecture"):
    output_gap: float | None  # None if only the gradient differs
    calls: Calls


class OtherDropout(Fact, kind="architecture"): ...


class OtherNormMomentum(Fact, kind="architecture", moves_weights=False): ...


class OtherNormRows(Fact, kind="architecture"):
    """An update has the same rows, but ranks or accumulation cut them up. `values` are the rows of one part."""


class TrainsInEvalMode(Fact, kind="train_eval_mode"):
    layer: str  # or "model"


class EvaluatesInTrainMode(Fact, kind="train_eval_mode", moves_weights=False):
    layer: str
    after_training: bool


class OtherNoise(Fact, kind="architecture"):
    """`values` are the calls that draw it."""


class OtherLoss(Fact, kind="loss_function"):
    calls: Calls


class LonePenalty(Fact, kind="loss_function"): ...


class WithoutGrad(Fact, kind="loss_function"): ...


class UsesUntrainedWeights(Fact, kind="loss_function"):
    """As of a target network, where the other run takes the trained ones."""


# The gradient and the update.


class MisusedGradient(Fact, kind="stale_gradients"):
    problem: Literal["left over", "missing", "cleared early", "left over from outside"]


class MissingGradient(MisusedGradient): ...


class MisplacedClearing(MisusedGradient):
    """It also makes an update seem to have other rows."""


class OtherTransform(Fact, kind="gradient_transform"):
    actions: tuple[tuple[str, float], tuple[str, float]]  # "none", "norm", "value", "scale" or "other"; and its number


class AlteredGradient(Fact, kind="gradient_transform"):
    gap: float


class LeftOutWeights(Fact, kind="optimized_parameters"):
    count: int
    shape: list[int]
    cut_off: bool  # by a reentrant checkpoint


class OtherRule(Fact, kind="optimizer"): ...


class OtherRate(Fact, kind="learning_rate"):
    schedules: tuple[str, str]


class RateFollowsScore(OtherRate): ...


class StretchedSchedule(OtherRate):
    """The same course, over another number of updates."""


class LostState(Fact, kind="optimizer_state"):
    rule: str


class OtherState(Fact, kind="optimizer_state"):
    """These three are told by their effect: from the same gradient, the weights move by the lengths in `values`."""


class OtherStepLength(Fact, kind="learning_rate"): ...


class OtherHandRule(Fact, kind="optimizer"): ...


class OutOfSync(Fact, kind="replica_sync"): ...


# Outside the updates.


class WeightEdit(Fact, kind="weight_edit"):
    in_both: bool


class FinalEdit(WeightEdit, moves_weights=False): ...


class ReplacedWeights(Fact, kind="weight_edit"): ...


class OtherCopies(Fact, kind="weight_edit"):
    name: str
    used_in_training: bool


class OtherUnusedTensors(Fact, kind="initial_weights", moves_weights=False):
    name: str


class OtherStatistics(Fact, kind="unexplained", moves_weights=False): ...


class StrayStatistics(Fact, kind="train_eval_mode", moves_weights=False): ...


class RecomputedStatistics(Fact, kind="train_eval_mode", moves_weights=False): ...


# The length, and the score.


class MoreUpdates(Fact, kind="step_count", moves_weights=False):
    at_least: bool
    passes: tuple[float, float] | None = None  # over the rows, by the longer run and the shorter
    nested: tuple[int, float] | None = None  # rows, and the passes over them between two evaluations


class CutDifferently(MoreUpdates):
    """Both make the same number of passes."""


class StoppedByScore(MoreUpdates): ...


class RepeatedUpdate(Fact, kind="step_count"): ...


class ReusedRows(Fact, kind="step_count"):
    """One run updates again from the rows that it has, where the other gathers more first."""


class OtherTurns(Fact, kind="step_count"):
    """Several optimizers take turns at another ratio. `values` count the updates of the weight in `modules`."""


class OtherScore(Fact, kind="evaluation", moves_weights=False):
    lines: tuple[str, str] | None  # as printed
    reason: Literal["weights", "rows", "arithmetic", "unknown"]
    rows: tuple[int, int, int] = (0, 0, 0)  # A's, B's, and in both


class Unexplained(Fact, kind="unexplained"):
    """The first thing that differs by more than rounding, where no check says why."""

    stage: Literal["loss", "gradient", "update", "sudden", "unseen"]
    gap: float = 0.0
    calls: Calls = None
    gradual: bool = False  # the runs had been drifting apart, as rounding makes them
