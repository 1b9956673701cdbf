"""The graph of causes. A fact is left out if one that it can follow from comes no later."""

from collections.abc import Iterable

from twinrun.diagnosis import facts as f
from twinrun.diagnosis.facts import Fact
from twinrun.diagnosis.findings import KINDS

Types = tuple[type[Fact], ...]

ROWS: Types = (
    f.OtherBatchSize,
    f.OtherSplit,
    f.OtherDatasetSize,
    f.DroppedRows,
    f.SkippedBatch,
    f.OtherOrder,
    f.OtherInputs,
    f.OtherTargets,
    f.OtherLabels,
)
_PASS_LENGTH: Types = (f.OtherBatchSize, f.DroppedRows, f.SkippedBatch, f.OtherSplit, f.OtherDatasetSize)
_MODEL: Types = (f.OtherShapes, f.OtherModel, f.OtherDropout, f.TrainsInEvalMode, f.OtherPrecision)
_ANYTHING: Types = (Fact,)

# An entry holds for the subclasses of its key as well.
FOLLOWS_FROM: dict[type[Fact] | Types, Types] = {
    # Whatever changes how much is drawn shifts all later draws.
    f.ShiftedDraws: (
        *_MODEL,
        *_PASS_LENGTH,
        f.OtherStart,
        f.OtherOrder,
        f.OtherInputs,
        f.EvaluatesInTrainMode,
        f.RedrawnInBackward,
        f.CompiledDraws,
    ),
    f.OtherStart: (f.OtherOrder, f.ShiftedDraws, f.OtherBatchSize, f.ReplacedWeights),  # a model made in mid-run
    f.RearrangedStart: (*ROWS, *_MODEL, f.OtherLoss, f.Broadcast, f.ShiftedDraws),
    f.OtherFirstLayer: (f.OtherInputs,),
    f.OtherLabels: (f.OtherInputs,),  # the inputs that are still alike may be so by chance
    (*ROWS, f.OtherLoss): (f.MisplacedClearing,),
    f.MissingGradient: (f.SkippedBatch,),
    # From there on, steps of unlike kinds are compared.
    (*ROWS, f.ShiftedDraws, f.OtherModel, f.OtherLoss): (f.OtherTurns, f.ReusedRows),
    f.OtherLoss: (f.Broadcast,),
    f.WithoutGrad: (f.LeftOutWeights,),
    f.OtherModel: (f.OtherNormRows,),
    (f.OtherModel, f.OtherLoss): (f.OtherCopies,),
    f.SkippedUpdates: _ANYTHING,
    (f.LeftOutWeights, f.LostState): (f.ReplacedWeights,),
    f.StretchedSchedule: (*_PASS_LENGTH, f.RepeatedUpdate),
    f.CutDifferently: (*_PASS_LENGTH, f.MisusedGradient),
    f.MoreUpdates: (f.OtherExperience,),
    (f.MoreUpdates, f.OtherTransform, f.MisusedGradient, f.OtherRate, f.EvaluatesInTrainMode): (f.RepeatedUpdate,),
    # These go by the score or by the weights, and so by all that came before.
    (f.RateFollowsScore, f.StoppedByScore, f.OtherExperience): _ANYTHING,
    (f.FinalEdit, f.OtherUnusedTensors, f.OtherStatistics): _ANYTHING,
    (f.Unexplained, f.StrayStatistics): (f.EvaluatesInTrainMode,),
}


def roots(found: list[Fact]) -> list[Fact]:
    """Return the earliest of each kind, of those that follow from no other."""

    def is_consequence(fact: Fact) -> bool:
        causes = tuple(cause for key, types in FOLLOWS_FROM.items() if isinstance(fact, key) for cause in types)
        return any(isinstance(o, causes) and o.step <= fact.step and type(o) is not type(fact) for o in found)

    independent = [fact for fact in found if not is_consequence(fact)] or found[:1]
    independent.sort(key=lambda fact: (fact.step, not fact.moves_weights))
    return list({fact.kind: fact for fact in reversed(independent)}.values())


def ranked(causes: Iterable[Fact]) -> list[Fact]:
    """Put first what is likeliest to matter. Twice the updates or more outweigh all but broken labels."""

    def rank(fact: Fact) -> float:
        doubled = isinstance(fact, f.MoreUpdates) and max(fact.values) >= 2 * min(fact.values)
        return KINDS.index("target_shape") + 0.5 if doubled else KINDS.index(fact.kind)

    return sorted(causes, key=rank)
