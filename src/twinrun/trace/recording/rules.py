"""Describe the rule behind an update: an optimizer's settings, or what a hand-written update amounts to."""

from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray
from torch import Tensor
from torch.optim import Optimizer

from twinrun.trace.recording.fingerprints import dot, norm
from twinrun.trace.recording.graph import Tags
from twinrun.trace.recording.weights import Weights
from twinrun.trace.recording.writer import Writer
from twinrun.trace.records import Group, Setup

# These choose an implementation, or are a scheduler's notes.
_NOT_SETTINGS = {"params", "lr", "param_names", "foreach", "fused", "capturable", "differentiable"}
_NOT_SETTINGS |= {"initial_lr", "max_lr", "min_lr", "base_momentum", "max_momentum", "swa_lr"}
_PLAIN = {bool, int, float, str, tuple, type(None)}
Arrays = list[NDArray[Any]]


class Rules:
    def __init__(self, writer: Writer, weights: Weights) -> None:
        self.writer, self.weights = writer, weights
        self.optimized: Tags[bool] = Tags()
        self.in_use = False  # until an optimizer steps, the script may be keeping it just for zero_grad
        self.notes: WeakKeyDictionary[Optimizer, dict[str, str]] = WeakKeyDictionary()  # Setup's sites and plateau
        self._latest: WeakKeyDictionary[Optimizer, tuple[Any, int]] = WeakKeyDictionary()

    def is_optimized(self, tensor: Tensor) -> bool:
        return bool(self.optimized.get(tensor))

    def of_optimizer(self, optimizer: Optimizer, members: list[list[int]]) -> int:
        """Return the number of the optimizer's Setup, given the weights that each of its groups will update."""
        self.in_use = True
        state = members, settings_of(optimizer)
        latest = self._latest.get(optimizer)
        if latest is None or latest[0] != state:
            groups = [
                Group(
                    numbers, _plain(group.get("lr")), {k: _plain(v) for k, v in group.items() if k not in _NOT_SETTINGS}
                )
                for numbers, group in zip(members, optimizer.param_groups, strict=True)
            ]
            kind, notes = type(optimizer), self.notes.get(optimizer, {})
            setup = Setup(kind.__name__, kind.__module__.startswith("torch.optim"), groups, notes.get("site", ""))
            setup.schedule_site, setup.plateau = notes.get("schedule_site", ""), notes.get("plateau", "")
            latest = self._latest[optimizer] = state, self.writer.write(setup)
        return latest[1]

    def of_hand(self, numbers: list[int], before: Arrays, gradients: Arrays, after: Arrays, site: str) -> int:
        """A change along the gradient is plain SGD, and its length gives the learning rate."""
        changes = [new - old for old, new in zip(before, after, strict=True)]
        moved = [index for index, change in enumerate(changes) if change.any()]
        changes, gradients = [changes[index] for index in moved], [gradients[index] for index in moved]
        length, rounding = norm(changes), float(np.finfo(np.float32).eps) * norm([before[index] for index in moved])
        rate = -dot(changes, gradients) / (dot(gradients, gradients) or 1)
        off_course = norm([change + rate * gradient for change, gradient in zip(changes, gradients, strict=True)])
        is_sgd = off_course <= 1e-5 * length + rounding
        group = Group([numbers[index] for index in moved], rate if is_sgd else None, {})
        setup = Setup("SGD" if is_sgd else "hand-written", False, [group], site)
        setup.precision = 1e-4 + rounding / (length or 1)
        return self.writer.write(setup)


def settings_of(optimizer: Optimizer) -> object:
    """Return something to compare with later. A tensor may change in place, so it counts by its value."""
    return [
        [
            value if type(value) in _PLAIN else len(value) if key == "params" else _plain(value)
            for key, value in group.items()
        ]
        for group in optimizer.param_groups
    ]


def has_no_state(optimizer: Optimizer, tensor: Tensor) -> bool:
    state = optimizer.state.get(tensor)
    return not state or ("step" in state and not state["step"])


def _plain(value: Any) -> Any:
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    is_number = isinstance(value, float | np.number) or (isinstance(value, Tensor) and value.numel() == 1)
    return float(value) if is_number else type(value).__name__
