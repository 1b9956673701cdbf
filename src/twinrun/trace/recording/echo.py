"""The cheapest way to record the commonest step: a small model, one loss function, backward, one optimizer.

Between two torch calls the recorder's code is cold in the CPU's caches, and ten times as slow as in a loop. So a
step that repeats the last one only checks that it does, and keeps copies. They are fingerprinted in bulk. At any
surprise, `hand_over` gives the step so far to the ordinary recorder, and nothing is lost.
"""

from dataclasses import dataclass, replace
from enum import IntEnum
from time import perf_counter
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from twinrun.trace.recording.fingerprints import as_array, row_digests, sketch
from twinrun.trace.recording.graph import Forward, Node
from twinrun.trace.recording.rules import settings_of
from twinrun.trace.recording.shortcuts import Shortcut
from twinrun.trace.recording.writer import ROW_BYTES
from twinrun.trace.records import MODULUS, Step

if TYPE_CHECKING:
    from twinrun.trace.recording.passes import Pass
    from twinrun.trace.recording.recorder import Recorder
    from twinrun.trace.recording.watcher import Watcher

_MOST_NUMBERS = 50_000  # of weights, or in a batch. Beyond that, training itself outweighs the recorder
UNHANDLED = object()


class Stage(IntEnum):
    IDLE = 0
    OUTPUT = 1
    LOSS = 2
    GRADIENTS = 3


@dataclass(frozen=True)
class Pattern:
    shortcut: Shortcut
    loss: Node
    target_shape: torch.Size
    target_dtype: torch.dtype
    dtypes: tuple[Any, Any]  # NumPy's, of input and target
    optimizer: Optimizer
    settings: object
    setup: int
    weights: list[Tensor]
    numbers: list[int]


class Echo:
    def __init__(self, recorder: "Recorder") -> None:
        self.recorder = recorder
        self.pattern: Pattern | None = None
        self.stage = Stage.IDLE
        self._tensors: list[Tensor] = []  # of this step, as they come: input, output, target, loss
        self._started = 0.0
        self._kept: list[tuple[Step, bytes, bytes, float, Any]] = []

    def learn(self, one: "Pass", step: Step, optimizer: Optimizer, weights: list[Tensor]) -> None:
        """Take a step that went through a shortcut for the pattern, if it is plain enough."""
        loss, (main, target, second_axis) = one.ends[0], one.batch
        if not (one.shortcut and main and target and main.tensor is not None and target.tensor is not None):
            return
        x, y = main.tensor, target.tensor
        only_the_loss = (
            len(one.nodes) == 5 and loss.parents == (one.nodes[2], target) == loss.args[:2] and not loss.shape
        )
        uneventful = not (step.gradient or step.stale or step.noise or one.shortcut.buffers)
        small = max(sum(map(torch.numel, weights)), x.numel()) < _MOST_NUMBERS and x.is_cpu
        by_row = x.shape[:1] == y.shape[:1] and not second_axis
        usual_types = {w.dtype for w in weights} == {torch.float32} and {x.dtype, y.dtype} <= {
            torch.float32,
            torch.int64,
        }
        if only_the_loss and uneventful and small and by_row and usual_types and x.layout is torch.strided:
            self.pattern = Pattern(
                shortcut=one.shortcut,
                loss=replace(loss, parents=(), args=loss.args[2:]),
                target_shape=y.shape,
                target_dtype=y.dtype,
                dtypes=(as_array(x).dtype, as_array(y).dtype),
                optimizer=optimizer,
                settings=settings_of(optimizer),
                setup=step.setup,
                weights=weights,
                numbers=self.recorder.last_weights,
            )

    def expects(self, model: nn.Module, args: Any, kwargs: dict[str, Any]) -> bool:
        recorder = self.recorder
        if not self.pattern or kwargs or len(args) != 1 or recorder.passes or not torch.is_grad_enabled():
            return False
        plain = type(args[0]) is Tensor and not recorder.graph.follows(args[0])
        same_weights = recorder.last_weights == self.pattern.numbers  # or the last digest is of other weights
        return plain and same_weights and recorder.shortcuts.find(model, args) is self.pattern.shortcut

    def begin(self, x: Tensor, output: Tensor, started: float) -> None:
        self.stage, self._tensors, self._started = Stage.OUTPUT, [x, output], started

    def see(self, func: Any, args: Any, kwargs: dict[str, Any], is_read: bool) -> Any:
        """Make the call and return its result, if it is the one expected. Else return UNHANDLED."""
        pattern = self.pattern
        if pattern and args and args[0] is self._tensors[-1]:
            if self.stage is Stage.OUTPUT and func is pattern.loss.func and self._same_call(pattern, args, kwargs):
                self._tensors += [args[1], func(*args, **kwargs)]
                self.stage = Stage.LOSS
                return self._tensors[-1]
            is_backward = self.stage is Stage.LOSS and func is Tensor.backward and kwargs.get("inputs") is None
            if is_backward and all(weight.grad is None for weight in pattern.weights):
                func(*args, **kwargs)
                self.stage = Stage.GRADIENTS
                self.recorder.clock.compute += perf_counter() - self._started
                return None
            if self.stage is Stage.GRADIENTS and is_read:
                return func(*args, **kwargs)
        return UNHANDLED

    def _same_call(self, pattern: Pattern, args: Any, kwargs: dict[str, Any]) -> bool:
        target = args[1] if len(args) > 1 else None
        plain = (
            type(target) is Tensor
            and (target.shape, target.dtype) == (pattern.target_shape, pattern.target_dtype)
            and not self.recorder.graph.follows(target)
        )
        no_tensors = not any(isinstance(value, Tensor) for value in (*args[2:], *kwargs.values()))
        return plain and no_tensors and args[2:] == pattern.loss.args and kwargs == pattern.loss.kwargs

    def may_finish(self, optimizer: Optimizer) -> bool:
        pattern = self.pattern
        if self.stage is not Stage.GRADIENTS or not pattern or optimizer is not pattern.optimizer:
            return False
        return self.recorder.edit_site is None and settings_of(optimizer) == pattern.settings

    def finish(self) -> None:
        """The optimizer has made its update."""
        recorder, pattern = self.recorder, self.pattern
        assert pattern is not None
        x, _, y, loss = self._tensors
        step = Step(program=pattern.shortcut.program, setup=pattern.setup)
        recorder.note_draws(step, recorder.graph.data(x) if recorder.graph.draws.get(x) else None)
        weights = np.concatenate(recorder.weights.arrays(pattern.weights), axis=None)
        self._kept.append((step, x.numpy().tobytes(), y.numpy().tobytes(), loss.item(), weights))
        self.stage, self._tensors = Stage.IDLE, []
        recorder.shortcuts.advance(recorder.graph.step + 1)
        recorder.close(step)

    def hand_over(self, watcher: "Watcher") -> None:
        """Tell the ordinary recorder all that has happened in this step."""
        stage, tensors, pattern = self.stage, self._tensors, self.pattern
        if not stage or not pattern:
            return
        self.stage, self._tensors = Stage.IDLE, []
        with watcher.away():
            data = self.recorder.graph.data(tensors[0])
            data.forward = Forward(tensors[0], "", perf_counter() if stage is Stage.GRADIENTS else self._started)
            watcher.attach(pattern.shortcut.node_for([data]), tensors[1])
            if stage >= Stage.LOSS:
                args = tensors[1], tensors[2], *pattern.loss.args
                watcher.attach(watcher.node_for(pattern.loss.func, args, pattern.loss.kwargs), tensors[3])
            if stage is Stage.GRADIENTS:
                self.recorder.backward([tensors[3]], None, lambda: None, already_run=True)

    def write_kept(self) -> None:
        if not self._kept or not self.pattern:
            return
        recorder, (steps, inputs, targets, losses, weights) = self.recorder, zip(*self._kept, strict=True)
        self._kept, rows = [], self.pattern.target_shape[0]
        x, y = (
            np.frombuffer(b"".join(parts), dtype).reshape(rows * len(steps), -1)
            for parts, dtype in zip((inputs, targets), self.pattern.dtypes, strict=True)
        )
        recorder.snapshots.sample(x, y)
        sketches, size = sketch(x, y), rows * ROW_BYTES
        for index, (step, after) in enumerate(zip(steps, row_digests(np.stack(weights)), strict=True)):
            step.change, recorder.digest = (after - recorder.digest) % MODULUS, after
            step.loss, step.rows = losses[index], rows
            step.offset = recorder.writer.write_rows(sketches[index * size : (index + 1) * size])
            recorder.writer.write(step)
