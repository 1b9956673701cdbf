"""Where a step's time goes."""

from dataclasses import dataclass, field
from time import perf_counter
from typing import Any

import torch

from twinrun.recording.recorder.transfers import Later, wait_for

Micros = tuple[int, int, int]  # data, compute, the rest


@dataclass
class Clock:
    """Seconds spent in the present step.

    On an accelerator the host only queues the work, so there the step is timed by events in the device's queue.
    """

    began: float | None = None
    data: float = 0.0
    compute: float = 0.0
    own: float = 0.0  # the recorder's
    device: torch.device | None = None  # if it is an accelerator
    _forward: float | None = None
    _events: list[Any] = field(default_factory=list)  # at the start and the end of each stretch of the script's work

    def pause(self) -> float:
        """The recorder's own work begins. Pass the result to `resume`."""
        if self._events:
            self._add_event()
        elif self.device and self.device.type == "mps":  # its tensors are measured on the CPU, which waits anyway
            wait_for(self.device)
        return perf_counter()

    def resume(self, paused: float) -> float:
        if self._events:
            self._add_event()
        self.own += (now := perf_counter()) - paused
        return now

    def note_forward(self, started: float) -> None:
        """A forward pass has turned out to be for training."""
        self._forward = max(min(started, self._forward or started), self.began or 0)

    def note_backward(self, paused: float, resumed: float) -> None:
        """A backward pass is over. The recorder was busy before it, between these two times."""
        self.compute += paused - (self._forward or paused) + perf_counter() - resumed
        self._forward = None

    def take(self, paused: float) -> Later[Micros]:
        """End the step, and resume with the next."""
        self.own += (now := perf_counter()) - paused
        if self.began is None:  # what came before the first step is set-up
            self.began, self.data = now - self.compute - self.own, 0.0
        data, compute, spent = self.data, self.compute, max(now - self.began - self.own, self.data + self.compute)
        self.began, self.data, self.compute, self.own = now, 0.0, 0.0, 0.0
        events, self._events, device = self._events, [], self.device
        if device and device.type != "mps":
            self._add_event()
        if not (events and device):
            return lambda: _micros(data, compute, spent)

        def on_device() -> Micros:
            if not events[-1].query():
                wait_for(device)
            stretches = zip(events[::2], events[1::2], strict=False)
            total = sum(start.elapsed_time(end) for start, end in stretches) / 1000
            return _micros(min(data, total), max(total - data, 0), total)

        return on_device

    def _add_event(self) -> None:
        assert self.device
        if self.device.type == "cuda":  # torch.Event serves any device, but only from torch 2.5 on
            event: Any = torch.cuda.Event(enable_timing=True)
            event.record(torch.cuda.current_stream(self.device))
        else:
            (event := torch.Event(self.device, enable_timing=True)).record()
        self._events.append(event)


def _micros(data: float, compute: float, spent: float) -> Micros:
    return int(1e6 * data), int(1e6 * compute), int(1e6 * (spent - data - compute))
