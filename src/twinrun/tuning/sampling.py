"""Optuna's part: proposing trials, and saying which settings mattered.

Its study is built afresh from the standings each time, so a resumed search proposes what an unbroken one would.
"""

import math
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from twinrun.tuning.space import Axis, Interval, Point

_TPE_PROPOSALS = 30  # proposals in a round. The rest are random, as TPE keeps proposing points that were rejected.
_RANDOM_PROPOSALS = 300
_FEWEST_FOR_IMPORTANCE = 8


def propose(axes: Mapping[str, Axis], tried: list[tuple[Point, float]], seed: int) -> Iterator[Point]:
    """`tried` holds each point with its score, of which the lowest is best."""
    study, distributions = _study(axes, tried), _distributions(axes)
    samplers = {
        optuna.samplers.TPESampler(seed=seed, n_startup_trials=6): _TPE_PROPOSALS,
        optuna.samplers.RandomSampler(seed): _RANDOM_PROPOSALS,
    }
    for sampler, count in samplers.items():
        study.sampler = sampler
        for _ in range(count):
            with _quiet():
                values = study.ask(distributions).params
            yield {key: _rounded(values[key], axis) for key, axis in axes.items()}


def importance(axes: Mapping[str, Axis], tried: list[tuple[Point, float]]) -> dict[str, float]:
    """Return each varied key's share, largest first: how far its values in the best trials differ from the rest."""
    varied = [key for key in axes if len({point[key] for point, _ in tried}) > 1]
    if len(varied) < 2 or len(tried) < _FEWEST_FOR_IMPORTANCE:
        return {}
    with _quiet():
        evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=0.3)
        return optuna.importance.get_param_importances(_study(axes, tried), evaluator=evaluator, params=varied)


def _study(axes: Mapping[str, Axis], tried: list[tuple[Point, float]]) -> optuna.Study:
    distributions = _distributions(axes)
    worst = max((score for _, score in tried if math.isfinite(score)), default=0) + 1  # for those that diverged
    with _quiet():
        study = optuna.create_study(direction="minimize")
        for point, score in tried:
            study.enqueue_trial(point)
            study.tell(study.ask(distributions), min(score, worst))
    return study


def _distributions(axes: Mapping[str, Axis]) -> dict[str, BaseDistribution]:
    def of(axis: Axis) -> BaseDistribution:
        if not isinstance(axis, Interval):
            return CategoricalDistribution(axis)
        if axis.whole:
            return IntDistribution(int(axis.low), int(axis.high), axis.log)
        return FloatDistribution(axis.low, axis.high, axis.log)

    return {key: of(axis) for key, axis in axes.items()}


def _rounded(value: str | int | float, axis: Axis) -> str | int | float:
    """Three digits are more than a search can tell apart, and make a command that can be read."""
    if not isinstance(axis, Interval) or axis.whole:
        return value
    return min(max(float(f"{value:.3g}"), axis.low), axis.high)


@contextmanager
def _quiet() -> Iterator[None]:
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
            yield
    finally:
        optuna.logging.set_verbosity(verbosity)
