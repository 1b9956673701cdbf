"""Bring numbers from an accelerator to the host, without making the host wait for each."""

from collections import Counter
from collections.abc import Callable
from typing import TypeVar

import torch
from torch import Tensor

T = TypeVar("T")
Later = Callable[[], T]  # a value that may still be on its way. Call it as late as possible

_waits: Counter[torch.device] = Counter()


def to_host(tensor: Tensor) -> Later[Tensor]:
    """Queue a copy behind the device's work. The first one that is asked for waits, and then all are there."""
    if tensor.is_cpu:
        return lambda: tensor
    device, copy = tensor.device, tensor.to("cpu", non_blocking=True)
    waits_before = _waits[device]

    def arrived() -> Tensor:
        if _waits[device] == waits_before:
            wait_for(device)
        return copy

    return arrived


def read_on_host(tensor: Tensor, read: Callable[[Tensor], T]) -> Later[T]:
    """Turn a tensor into Python values. On the CPU this happens at once, so that the tensor can be freed.

    Small tensors that stay between large temporary ones keep malloc from reusing those, which can take gigabytes.
    """
    if tensor.is_cpu:
        values = read(tensor)
        return lambda: values
    copy = to_host(tensor)
    return lambda: read(copy())


def wait_for(device: torch.device) -> None:
    """Wait for all of a device's streams."""
    module = torch.get_device_module(device)
    module.synchronize() if device.type == "mps" else module.synchronize(device)
    _waits[device] += 1
