"""Describe an optimizer's settings, as they stand at each step."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from torch import Tensor
from torch.optim import Optimizer

from twinrun.recording.recorder.journal import Journal
from twinrun.recording.recorder.tags import Tags
from twinrun.recording.recorder.torch_compat import divide_each
from twinrun.recording.recorder.transfers import Later, to_host
from twinrun.recording.records import Group, OptimizerConfig

_IMPLEMENTATIONS = ("fused", "foreach", "capturable", "differentiable")
# These choose an implementation, or are a scheduler's notes.
_NOT_SETTINGS = {"params", "lr", "param_names", *_IMPLEMENTATIONS}
_NOT_SETTINGS |= {"initial_lr", "max_lr", "min_lr", "base_momentum", "max_momentum", "swa_lr"}
_PLAIN = {bool, int, float, str, tuple, type(None)}


class Optimizers:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self.in_use = False  # until an optimizer steps, the script may be keeping it just for zero_grad
        self._optimized: Tags[bool] = Tags()
        self._notes: Tags[dict[str, Any]] = Tags()  # fields of its OptimizerConfig
        self._counting: Tags[bool] = Tags()
        self._latest: Tags[tuple[object, int]] = Tags()

    def __iter__(self) -> Iterator[Optimizer]:
        return (optimizer for optimizer, _ in self._notes.items())

    def knows(self, optimizer: Optimizer) -> bool:
        return self._notes.get(optimizer) is not None

    def holds(self, tensor: Tensor) -> bool:
        return id(tensor) in self._optimized.entries

    def note(self, optimizer: Optimizer, **fields: str) -> None:
        """An optimizer has been made, or has got more weights or a schedule."""
        self._notes.set(optimizer, (self._notes.get(optimizer) or {"location": self._journal.here()}) | fields)
        for group in optimizer.param_groups:
            for tensor in group["params"]:
                self._optimized.set(tensor, True)

    def config(self, optimizer: Optimizer, members: list[list[int]]) -> int:
        """Return the number of its OptimizerConfig, given the weights that each of its groups will update."""
        self.in_use = True
        # A tensor may change in place, so it counts by its value.
        settings = [
            [value if type(value) in _PLAIN else _plain(value) for key, value in group.items() if key != "params"]
            for group in optimizer.param_groups
        ]
        latest = self._latest.get(optimizer)
        if latest is None or latest[0] != (members, settings):
            groups = [
                Group(numbers, _plain(g.get("lr")), {k: _plain(v) for k, v in g.items() if k not in _NOT_SETTINGS})
                for numbers, g in zip(members, optimizer.param_groups, strict=True)
            ]
            kind, notes = type(optimizer), self._notes.get(optimizer) or {"location": ""}
            config = OptimizerConfig(kind.__name__, kind.__module__.startswith("torch.optim"), groups, **notes)
            config.implementation = [key for key in _IMPLEMENTATIONS if any(g.get(key) for g in optimizer.param_groups)]
            config.step_location = self._journal.here()
            self._latest.set(optimizer, latest := ((members, settings), self._journal.write(config)))
        return latest[1]

    def has_no_state(self, optimizer: Optimizer, tensor: Tensor) -> bool:
        """A fused optimizer counts its steps on the device. That count is read only until it has left zero."""
        if not (state := optimizer.state.get(tensor)):
            return True
        count = state.get("step", 1)
        if isinstance(count, Tensor) and not count.is_cpu and (self._counting.get(count) or count):
            self._counting.set(count, True)
            return False
        return not count


def skips_itself(optimizer: Optimizer) -> Later[bool] | None:
    """A GradScaler leaves it to a fused optimizer to skip an update, and gives it `found_inf` for that."""
    if (found_inf := getattr(optimizer, "found_inf", None)) is None:
        return None
    copy = to_host(found_inf)
    return lambda: bool(copy())


def unscaled_gradients(optimizer: Optimizer, members: Mapping[int, Tensor]) -> dict[int, Tensor]:
    """A fused optimizer may also be left to divide them by the scale."""
    gradients = {number: tensor.grad for number, tensor in members.items() if tensor.grad is not None}
    if (scale := getattr(optimizer, "grad_scale", None)) is None or not gradients:
        return gradients
    return dict(zip(gradients, divide_each(list(gradients.values()), scale), strict=True))


def _plain(value: Any) -> Any:
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    is_number = isinstance(value, float | np.number) or (isinstance(value, Tensor) and value.numel() == 1)
    return float(value) if is_number else type(value).__name__
