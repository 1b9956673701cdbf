"""What a study found: the content of compare.json."""

from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from twinrun.comparing.engines.script_scores import names_a_loss
from twinrun.comparing.plan import Engine, Plan, Score
from twinrun.comparing.statistics import Comparison, Floats, Scale, compare_scores, differences, interval
from twinrun.comparing.store import Scores
from twinrun.errors import listing
from twinrun.settings import DataSettings, Settings
from twinrun.tables.ids import split_hints
from twinrun.tables.partition import partition_rows
from twinrun.tables.sources import TableCache
from twinrun.tables.split import encode_split
from twinrun.training.result import METRICS

FORMAT = 1  # of compare.json
_SEEDS_FOR_BASELINE = 20  # each costs the encoding of a split


@dataclass(frozen=True)
class ArmResult:
    name: str
    updates: int
    scores: list[float | None]  # by seed; None for a failed run
    failed: int
    median: float | None
    spread: tuple[float, float] | None  # 95% of the finished runs lie within it
    beats_baseline: bool | None = None  # the model that ignores its inputs, by more than the margin


@dataclass(frozen=True)
class Study:
    format: int
    metric: str
    score: Score
    engine: Engine
    seeds: list[int]
    arms: list[ArmResult]
    comparisons: list[Comparison]  # each arm against the first
    attribution: list[Comparison] | None  # for two run folders: each differing setting, changed alone
    at_equal_updates: Comparison | None  # for two run folders: B, at A's number of updates
    adds_up: bool | None  # whether the single changes account for the whole difference
    scale: Scale
    warnings: list[str]
    notes: list[str]
    seconds: float
    folder: str
    split_hints: dict[str, str] = field(default_factory=dict)  # data.group or data.order_by -> a column that suits it


def summarise(plan: Plan, stored: Scores, tables: TableCache, seconds: float, folder: str) -> Study:
    scores = getattr(stored, plan.score)
    scale = Scale.of(scores, plan.higher_is_better, plan.margin)
    first = plan.arms[0].settings
    ratio = _held_out_ratio(first.data, plan.score) if first else None
    # An attribution may hold one set of settings twice, and that is one comparison.
    count = len({arm.settings or arm.name for arm in plan.arms[1:]})
    comparisons = [
        compare_scores(arm.name, scores[0], own, scale, count, ratio)
        for arm, own in zip(plan.arms[1:], scores[1:], strict=True)
    ]
    arms = [_arm(arm.name, own, updates) for arm, own, updates in zip(plan.arms, scores, stored.updates, strict=True)]
    if first:
        settings = [arm.settings for arm in plan.arms if arm.settings]
        targets = [tables.of(own).target.name for own in settings]
        comparisons = [
            comparison if target == targets[0] else _incomparable(comparison)
            for comparison, target in zip(comparisons, targets[1:], strict=True)
        ]
        arms = [
            replace(arm, beats_baseline=_beats_baseline(plan, own, tables, series, scale))
            for arm, own, series in zip(arms, settings, scores, strict=True)
        ]

    warnings = [
        f"{arm.name} diverged or failed on {arm.failed:,} of {len(arm.scores):,} seeds. They count against it."
        for arm in arms
        if arm.failed
    ]
    if weak := [arm.name for arm in arms if arm.beats_baseline is False]:
        guess = "the mean" if plan.metric in METRICS["regression"] else "the majority class"
        verb = "does" if len(weak) == 1 else "do"
        warnings.append(f"{listing(weak, 4)} {verb} no better than the baseline, which always predicts {guess}.")
    if plan.engine == "scripts" and plan.metric and not (plan.higher_is_better or names_a_loss(plan.metric)):
        warnings.append("Lower counts as better here. If the score should rise, add --higher-is-better.")
    if plan.engine == "scripts" and (
        stuck := [arm.name for arm in arms if len(set(arm.scores)) == 1 and not arm.failed]
    ):
        warnings.append(
            f"Reseeding changed nothing in {' and '.join(stuck)}: every seed gave the same score. Either it uses no "
            "randomness, or it seeds in a way that twinrun cannot shift, or it prints too few digits."
        )
        if len(stuck) == len(arms):  # then there is one observation, and no evidence about chance
            comparisons = [replace(comparison, verdict="inconclusive", seeds_needed=None) for comparison in comparisons]

    notes = list(plan.notes)
    if plan.score == "final" and (past := _past_their_best(plan, stored, scale)):
        notes.append(f"The best evaluation is well ahead of the last for {listing(past, 3)}. See also --score best.")

    paired = list(zip(plan.arms[1:], comparisons, strict=True))
    return Study(
        FORMAT,
        plan.metric or "loss",
        plan.score,
        plan.engine,
        stored.seeds.tolist(),
        arms,
        comparisons,
        [replace(c, key=arm.keys[0]) for arm, c in paired if arm.keys] if plan.attribution else None,
        next((comparison for arm, comparison in paired if arm.stopped), None),
        _adds_up(plan, scores, scale),
        scale,
        warnings,
        notes,
        round(seconds, 3),
        folder,
        split_hints(tables.of(first)) if first else {},
    )


def _incomparable(comparison: Comparison) -> Comparison:
    return replace(comparison, verdict="inconclusive", seeds_needed=None, new_data_interval=None, comparable=False)


def _beats_baseline(plan: Plan, settings: Settings, tables: TableCache, scores: Floats, scale: Scale) -> bool | None:
    """Compare an arm's first finished runs with the model that ignores its inputs, on the same rows."""
    table, finished = tables.of(settings), np.flatnonzero(np.isfinite(scores))[:_SEEDS_FOR_BASELINE]
    if not len(finished):
        return None
    splits = (encode_split(table, partition_rows(table, settings.data, plan.seeds[index])) for index in finished)
    baseline = [split.baseline(split.test if plan.score == "test" else split.val)[plan.metric] for split in splits]
    change = differences(np.array(baseline), scores[finished], scale).mean()
    return bool(change > scale.bounds[1] if scale.higher_is_better else change < scale.bounds[0])


def _held_out_ratio(data: DataSettings, score: Score) -> float:
    scored = data.test_size / (1 - data.test_size) if score == "test" else 1 - data.train_size
    return scored / data.train_size


def _arm(name: str, scores: Floats, updates: NDArray[np.int64]) -> ArmResult:
    finished = scores[np.isfinite(scores)]
    listed = [None if np.isnan(score) else score for score in scores.tolist()]
    usual = int(np.median(updates[updates > 0])) if updates.any() else 0
    if not len(finished):
        return ArmResult(name, usual, listed, len(scores), None, None)
    low, median, high = np.quantile(finished, [0.025, 0.5, 0.975]).tolist()
    return ArmResult(name, usual, listed, len(scores) - len(finished), median, (low, high))


def _past_their_best(plan: Plan, stored: Scores, scale: Scale) -> list[str]:
    """The arms that, on most seeds, end three margins short of their best, as overfitted ones do."""
    names = []
    for arm, best, final in zip(plan.arms, stored.best, stored.final, strict=True):
        shortfall = differences(best, final, scale) * (-1 if scale.higher_is_better else 1)
        names += [arm.name] if np.median(shortfall) > 3 * scale.bounds[1] else []
    return names


def _adds_up(plan: Plan, scores: Floats, scale: Scale) -> bool | None:
    """Whether the single changes explain B's: the remainder is within the margin, or cannot be told from zero."""
    singles = {arm.settings: own for arm, own in zip(plan.arms, scores, strict=True) if arm.keys}
    if not singles:
        return None
    rest = differences(scores[0], scores[1], scale) - sum(
        differences(scores[0], own, scale) for own in singles.values()
    )
    low, high = interval(rest, scale, 1)
    return bool(low <= 0 <= high or scale.bounds[0] <= rest.mean() <= scale.bounds[1])
