"""Score a search's trials, and choose the leaders: the best one or two, which run again in the next round."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from twinrun.comparing.statistics import Floats

_MOST_LEADERS = 2
_STANDARD_ERRORS = 2  # by which the runner-up must trail to be dropped


def losses_at_others_best_epoch(curves: NDArray[np.float32]) -> Floats:
    """Score each seed of (seeds, epochs) at the epoch where the other seeds do best. A failed run is NaN.

    A run's own lowest loss is partly luck, and more so for long and noisy runs, which a search would then favour.
    """
    losses = _filled(curves)
    logs = np.nan_to_num(_log(losses))
    epochs = (logs.sum(axis=0) - logs).argmin(axis=1)
    return np.asarray(losses[np.arange(len(losses)), epochs])


def best_epoch(curves: NDArray[np.float32]) -> int:
    """Return the epoch of (seeds, epochs) with the lowest geometric mean."""
    return int(_log(_filled(curves)).sum(axis=0).argmin())


def _filled(curves: NDArray[np.float32]) -> Floats:
    """Let a run that stopped early keep its last loss."""
    return pd.DataFrame(curves, dtype=float).ffill(axis="columns").to_numpy()


@dataclass
class Standings:
    """Each trial's mean log loss, made comparable across rounds.

    Each round uses new seeds, and so new splits, which may be harder or easier. The leaders run in every round, so the
    change in their loss measures that difficulty, and it is subtracted from every loss of the round.
    """

    results: dict[int, list[float]] = field(default_factory=dict)  # by trial: one for each of its rounds
    leaders: list[int] = field(default_factory=list)  # the best first
    difficulty: float = 0.0  # of the latest round's splits

    def score(self, trial: int) -> float:
        """Return a trial's mean over its rounds, or infinity if it diverged on any seed."""
        return float(np.mean(self.results[trial]))

    def add_round(self, losses: Mapping[int, Floats]) -> None:
        """Take each trial's losses, one per seed, and update the difficulty, the results and the leaders."""
        logs = {trial: _log(values) for trial, values in losses.items()}
        finite = {trial: values for trial, values in logs.items() if np.isfinite(values).all()}
        if shifts := [values.mean() - self.score(trial) for trial, values in finite.items() if trial in self.results]:
            self.difficulty = float(np.mean(shifts))
        elif self.leaders and self.leaders[0] not in losses:
            return  # time ran out before the leader ran, so this round's difficulty is unknown
        for trial in losses:
            self.results.setdefault(trial, []).append(
                finite[trial].mean() - self.difficulty if trial in finite else math.inf
            )

        ranked = sorted((trial for trial in self.results if math.isfinite(self.score(trial))), key=self.score)
        best, runners_up = ranked[:1], ranked[1:_MOST_LEADERS]
        self.leaders = best + [
            t for t in runners_up if {t, *best} <= finite.keys() and not _is_clearly_worse(finite[t] - finite[best[0]])
        ]


def _is_clearly_worse(paired: Floats) -> bool:
    """Whether the mean of the seeds' paired differences is above zero by more than chance."""
    return bool(paired.mean() > _STANDARD_ERRORS * paired.std(ddof=1) / math.sqrt(len(paired)))


def _log(losses: Floats) -> Floats:
    return np.log(np.maximum(losses, np.finfo(np.float32).tiny))  # a loss may be zero
