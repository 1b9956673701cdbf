"""Optimizer steps, and where optimizers and their schedules were made."""

from time import perf_counter
from typing import Any

from torch.optim import Optimizer, lr_scheduler
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from twinrun.trace.recording.echo import Stage
from twinrun.trace.recording.hooks.patching import around
from twinrun.trace.recording.recorder import Recorder
from twinrun.trace.recording.watcher import Watcher


class _OptimizerHooks:
    """The watcher is away during a step, except for the first call of its closure: Lightning trains in there."""

    def __init__(self, recorder: Recorder, watcher: Watcher) -> None:
        self.recorder, self.watcher = recorder, watcher
        self.outermost: Optimizer | None = None
        self.depth = 0
        self.left = self.ready = False
        self.started = 0.0

    def before(self, optimizer: Optimizer, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]] | None:
        self.depth += 1  # an optimizer may wrap another, or call its base class's step
        if self.depth > 1 or self.watcher.paused:
            return None
        self.outermost, self.ready = optimizer, False
        closure = kwargs.get("closure") or next(iter(args[1:]), None)
        if not callable(closure):
            self._get_ready(optimizer)
            return None

        def watched() -> Any:
            if self.ready:  # a line search, whose course follows from the first call
                return closure()
            depth, self.depth = self.depth, 0  # with manual optimisation, Lightning steps within a step
            loss = closure()
            self.depth, self.outermost = depth, optimizer
            self._get_ready(optimizer)
            return loss

        return (args, kwargs | {"closure": watched}) if "closure" in kwargs else ((args[0], watched, *args[2:]), kwargs)

    def _get_ready(self, optimizer: Optimizer) -> None:
        self.left, self.ready, self.watcher.paused = self.watcher.leave(), True, True
        if not self.recorder.echo.may_finish(optimizer):
            self.recorder.echo.hand_over(self.watcher)
            self.recorder.before_update(optimizer)
        self.started = perf_counter()

    def after(self, optimizer: Optimizer, *_: Any) -> None:
        self.depth -= 1
        if self.depth or optimizer is not self.outermost:
            return
        if not self.ready:  # it never called its closure
            self._get_ready(optimizer)
        self.recorder.clock.compute += perf_counter() - self.started
        if self.recorder.echo.stage:
            self.recorder.echo.finish()
        else:
            self.recorder.after_update(optimizer)
        self.outermost, self.ready, self.watcher.paused = None, False, False
        self.watcher.come_back(self.left)


def watch_optimizers(recorder: Recorder, watcher: Watcher) -> None:
    hooks, rules = _OptimizerHooks(recorder, watcher), recorder.rules
    register_optimizer_step_pre_hook(hooks.before)
    register_optimizer_step_post_hook(hooks.after)

    @around(Optimizer, "add_param_group")
    def add_param_group(add: Any, optimizer: Optimizer, param_group: dict[str, Any]) -> None:
        add(optimizer, param_group)
        rules.notes.setdefault(optimizer, {"site": recorder.sites.here()})
        for tensor in optimizer.param_groups[-1]["params"]:
            rules.optimized.set(tensor, True)

    @around(Optimizer, "zero_grad")
    def zero_grad(clear: Any, *args: Any, **kwargs: Any) -> None:
        if recorder.passes or recorder.echo.stage is Stage.GRADIENTS:
            # After a backward pass, clearing is a change to the gradients like any other
            return clear(*args, **kwargs)  # type: ignore[no-any-return]
        left = watcher.leave()
        try:
            clear(*args, **kwargs)
        finally:
            watcher.come_back(left)

    for kind in (lr_scheduler.LRScheduler, lr_scheduler.ReduceLROnPlateau):

        @around(kind, "__init__")
        def note_schedule(start: Any, schedule: Any, *args: Any, **kwargs: Any) -> None:
            start(schedule, *args, **kwargs)
            notes = rules.notes.setdefault(schedule.optimizer, {})
            notes["schedule_site"] = recorder.sites.here()
            if isinstance(schedule, lr_scheduler.ReduceLROnPlateau):
                keys = ("mode", "factor", "patience", "threshold", "cooldown")
                notes["plateau"] = ", ".join(f"{key}={getattr(schedule, key)}" for key in keys)
