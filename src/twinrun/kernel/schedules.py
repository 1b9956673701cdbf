"""The schedulers of conf/scheduler/, as numbers that the engines for many seeds can follow."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from twinrun.settings import Component, Settings

_TORCH = "torch.optim.lr_scheduler."
COSINE, STEP, PLATEAU = (_TORCH + name for name in ("CosineAnnealingLR", "StepLR", "ReduceLROnPlateau"))
# Each one's arguments, and the half-open range in which they mean what they do here.
_ARGUMENTS = {
    COSINE: {"T_max": (1, math.inf), "eta_min": (0, math.inf)},
    STEP: {"step_size": (1, math.inf), "gamma": (0, math.inf)},
    PLATEAU: {"factor": (0, 1), "patience": (0, math.inf)},
}
_COUNTS = ("T_max", "step_size", "patience")


class Schedule(NamedTuple):
    rates: NDArray[np.float64]  # by epoch
    factor: float = 1.0  # on a seed's rate, when its validation loss has stalled for more than `patience` epochs
    patience: float = math.inf


def is_known(scheduler: Component) -> bool:
    """Whether it is one of these, with no further argument."""
    ranges = _ARGUMENTS.get(str(scheduler["_target_"]))
    if ranges is None or scheduler.keys() != {"_target_", *ranges}:
        return False
    return all(
        isinstance(value := scheduler[name], int if name in _COUNTS else int | float) and low <= value < high
        for name, (low, high) in ranges.items()
    )


def schedule_of(settings: Settings, epochs: int) -> Schedule:
    rate, epoch = settings.update_rule.lr, np.arange(epochs)
    scheduler: dict[str, Any] = settings.scheduler or {"_target_": None}
    if scheduler["_target_"] == COSINE:
        lowest = scheduler["eta_min"]
        return Schedule(lowest + (rate - lowest) * (1 + np.cos(np.pi * epoch / scheduler["T_max"])) / 2)
    if scheduler["_target_"] == STEP:
        return Schedule(rate * float(scheduler["gamma"]) ** (epoch // scheduler["step_size"]))
    if scheduler["_target_"] == PLATEAU:
        return Schedule(np.full(epochs, rate), float(scheduler["factor"]), float(scheduler["patience"]))
    return Schedule(np.full(epochs, rate))
