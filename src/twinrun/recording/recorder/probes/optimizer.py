"""Optimizer steps, and where optimizers and their schedules were made."""

import sys
import threading
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from time import perf_counter
from types import FrameType
from typing import Any

from torch.optim import Optimizer, lr_scheduler
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from twinrun.recording.recorder.journal import Guard
from twinrun.recording.recorder.patches import Patches
from twinrun.recording.recorder.probes.switch import ProbeSwitch, Suspension
from twinrun.recording.recorder.steps import Steps


@dataclass
class _Update:
    """A call of `step` that is under way."""

    call: tuple[int, int]  # the ids of its frame and its optimizer. The frame itself would keep the batch alive
    suspension: Suspension
    started: float


class _Hooks:
    """The probes are off during a step, except for the first call of its closure: Lightning trains in there."""

    def __init__(self, steps: Steps, switch: ProbeSwitch, decline: Callable[[str], None]) -> None:
        self._steps, self._switch, self._decline = steps, switch, decline
        self._update: _Update | None = None
        self._own_thread = self._thread = threading.current_thread()

    def before(self, optimizer: Optimizer, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]] | None:
        call = id(sys._getframe(1)), id(optimizer)
        if not self._is_only_thread() or self._is_nested(sys._getframe(2)):
            return None
        closure = kwargs.get("closure") or next(iter(args[1:]), None)
        if not callable(closure):
            self._begin(optimizer, call)
            return None

        def watched() -> Any:
            loss = closure()
            if not self._update:  # else it is a line search, whose course follows from the first call
                self._begin(optimizer, call)
            return loss

        return (args, kwargs | {"closure": watched}) if "closure" in kwargs else ((args[0], watched, *args[2:]), kwargs)

    def after(self, optimizer: Optimizer, *_: Any) -> None:
        if (update := self._update) and update.call == (id(sys._getframe(1)), id(optimizer)):
            self._update = None
            self._steps.clock.compute += perf_counter() - update.started
            try:
                self._steps.after_update(optimizer)
            finally:
                self._switch.resume(update.suspension)

    def _begin(self, optimizer: Optimizer, call: tuple[int, int]) -> None:
        paused, suspension = self._steps.clock.pause(), self._switch.suspend()
        self._steps.before_update(optimizer)
        self._update = _Update(call, suspension, self._steps.clock.resume(paused))

    def _is_nested(self, frame: FrameType) -> bool:
        """An optimizer may wrap another, or call its base class's step."""
        if not (update := self._update):
            return False
        if any(id(outer) == update.call[0] for outer, _ in traceback.walk_stack(frame)):
            return True
        self._update = None  # it raised an exception, which the script caught
        self._switch.resume(update.suspension)
        self._steps.journal.unseen("the batch after a failed update", "the optimizer raised an exception")
        return False

    def _is_only_thread(self) -> bool:
        last, self._thread = self._thread, threading.current_thread()
        if last is not self._thread:
            if last is not self._own_thread and last.is_alive():
                self._decline("trains in several threads at once, so its updates have no order. Train in one.")
                return False
            if self._thread is not self._own_thread:
                self._steps.journal.unseen("the batches and the loss", "training runs in a second thread")
        return True


def watch(steps: Steps, switch: ProbeSwitch, patches: Patches, decline: Callable[[str], None]) -> None:
    hooks, guard = _Hooks(steps, switch, decline), Guard(steps.journal, "where an optimizer was made")
    patches.hook(register_optimizer_step_pre_hook, hooks.before)
    patches.hook(register_optimizer_step_post_hook, hooks.after)

    @patches.around(Optimizer, "add_param_group")
    def add_param_group(add: Any, optimizer: Optimizer, param_group: dict[str, Any]) -> None:
        add(optimizer, param_group)
        with guard:
            steps.optimizers.note(optimizer)

    @patches.around(Optimizer, "zero_grad")
    def zero_grad(clear: Any, *args: Any, **kwargs: Any) -> Any:
        if steps.pending.passes:  # after a backward pass, clearing is a change to the gradients like any other
            return clear(*args, **kwargs)
        suspension = switch.suspend()
        try:
            return clear(*args, **kwargs)
        finally:
            switch.resume(suspension)

    def note_schedule(start: Any, schedule: Any, *args: Any, **kwargs: Any) -> None:
        start(schedule, *args, **kwargs)
        with guard:
            notes = {"schedule": type(schedule).__name__, "schedule_location": steps.journal.here()}
            if isinstance(schedule, lr_scheduler.ReduceLROnPlateau):
                keys = ("mode", "factor", "patience", "threshold", "cooldown")
                notes["plateau"] = ", ".join(f"{key}={getattr(schedule, key)}" for key in keys)
            # It may have been given a wrapper, such as Accelerate's, which shares the groups of the one that steps.
            sharing = [known for known in steps.optimizers if known.param_groups is schedule.optimizer.param_groups]
            for optimizer in (schedule.optimizer, *sharing):
                steps.optimizers.note(optimizer, **notes)

    for kind in (lr_scheduler.LRScheduler, lr_scheduler.ReduceLROnPlateau):
        patches.around(kind, "__init__")(note_schedule)
