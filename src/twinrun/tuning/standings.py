"""How trials are scored, and which of them run again."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from twinrun.comparing.statistics import Floats

_MOST_LEADERS = 2
_CLEARLY = 2  # standard errors


def losses_at_others_best_epoch(curves: NDArray[np.float32]) -> Floats:
    """Score each seed of (seeds, epochs) at the epoch where the other seeds do best. A failed run is NaN.

    A run's own lowest loss is partly luck, and more so for long and noisy runs, which a search would then favour.
    """
    losses = pd.DataFrame(curves, dtype=float).ffill(axis="columns").to_numpy()  # a run may stop early
    logs = np.nan_to_num(_log(losses))
    epochs = (logs.sum(axis=0) - logs).argmin(axis=1)
    return np.asarray(losses[np.arange(len(losses)), epochs])


@dataclass
class Standings:
    """Each trial's mean log loss, made comparable across rounds.

    Every round has new splits, and some are harder. The leaders run in it too, and show by how much.
    """

    results: dict[int, list[float]] = field(default_factory=dict)  # by trial: one for each of its rounds
    leaders: list[int] = field(default_factory=list)  # the best first
    hardness: float = 0.0  # of the latest round's splits

    def score(self, trial: int) -> float:
        """It is infinite for a trial that diverged on any seed."""
        return float(np.mean(self.results[trial]))

    def add_round(self, losses: Mapping[int, Floats]) -> None:
        logs = {trial: _log(own) for trial, own in losses.items()}
        sound = {trial: own for trial, own in logs.items() if np.isfinite(own).all()}
        if known := [own.mean() - self.score(trial) for trial, own in sound.items() if trial in self.results]:
            self.hardness = float(np.mean(known))
        elif self.leaders and self.leaders[0] not in losses:
            return  # time ran out before the leader had its turn, so the others cannot be placed
        for trial in losses:
            self.results.setdefault(trial, []).append(
                sound[trial].mean() - self.hardness if trial in sound else math.inf
            )

        ranked = sorted((trial for trial in self.results if math.isfinite(self.score(trial))), key=self.score)
        best, rivals = ranked[:1], ranked[1:_MOST_LEADERS]
        self.leaders = best + [
            t for t in rivals if {t, *best} <= sound.keys() and not _behind(sound[t] - sound[best[0]])
        ]


def _behind(paired: Floats) -> bool:
    return bool(paired.mean() > _CLEARLY * paired.std(ddof=1) / math.sqrt(len(paired)))


def _log(losses: Floats) -> Floats:
    return np.log(np.maximum(losses, np.finfo(np.float32).tiny))  # a loss may be zero
