"""Backward passes, the clipping of gradients, and blocks that are recomputed in the backward pass."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.utils import checkpoint

from twinrun.recording.recorder.fingerprints import as_array
from twinrun.recording.recorder.graph import Node, tensors_in
from twinrun.recording.recorder.journal import Guard
from twinrun.recording.recorder.passes import Pass
from twinrun.recording.recorder.patches import Patches
from twinrun.recording.recorder.probes.switch import ProbeSwitch
from twinrun.recording.recorder.steps import Steps
from twinrun.recording.recorder.torch_compat import checkpoint_generator, transforms_are_active, unwrap
from twinrun.recording.recorder.transfers import Later, to_host
from twinrun.recording.records import Recomputation


class Backward:
    """Makes a call of `backward` or `autograd.grad`, which the function mode has caught."""

    def __init__(self, steps: Steps, switch: ProbeSwitch) -> None:
        self._steps, self._switch, self._guard = steps, switch, Guard(steps.journal, "some backward passes")

    def __call__(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        paused, suspension, added = self._steps.clock.pause(), self._switch.suspend(), False
        wanted = None if func.__name__ == "backward" else tensors_in(args[1])
        try:
            with self._guard:
                added = self._add_pass(tensors_in(args[0]), wanted)
            resumed = self._steps.clock.resume(paused)
            result = func(*args, **kwargs)
            if added:
                self._steps.clock.note_backward(paused, resumed)
                with self._guard:
                    self._steps.after_backward(dict(zip(map(id, wanted), result, strict=True)) if wanted else None)
            if wanted:
                with self._guard:
                    self._mark_as_state(tensors_in(args[0]), tensors_in(result))
            return result
        finally:
            self._switch.resume(suspension)

    def _mark_as_state(self, losses: list[Tensor], gradients: list[Tensor]) -> None:
        """Meta-learning and attacks feed gradients into the next pass. They come from the weights, and are no rows."""
        graph = self._steps.graph
        if any(graph.operand(loss).weighted for loss in losses):
            for gradient in gradients:
                graph.add(Node("state", weighted=True), gradient)

    def _add_pass(self, losses: list[Tensor], wanted: list[Tensor] | None) -> bool:
        steps = self._steps
        if any(loss.is_meta for loss in losses):  # a dry run
            return False
        one = Pass(losses, [steps.graph.operand(loss) for loss in losses], steps.optimizers.holds)
        if not one.weights or (wanted is not None and {*map(id, wanted)}.isdisjoint(map(id, one.weights))):
            return False  # a gradient for the inputs alone
        steps.add_pass(one, stores=wanted is None)
        steps.tape.mark("loss", losses)
        steps.tape.note_data(node.tensor for node in one.nodes if node.kind == "data" and node.needs_grad)
        totals, scale = [_total(loss) for loss in losses], steps.pending.scale
        one.loss = lambda: sum([total() for total in totals]) / (scale() if scale else 1)
        return True


def watch_clipping(steps: Steps, switch: ProbeSwitch, patches: Patches) -> None:
    guard = Guard(steps.journal, "the clipping of some gradients")

    def clip(function: Any, *args: Any, **kwargs: Any) -> Any:
        """The function mode would see this as well, but in dozens of calls."""
        if not switch.on:
            return function(*args, **kwargs)
        suspension = switch.suspend()
        try:
            with guard:
                steps.gradient_touched(writes=True)
                limit = kwargs.get("max_norm", kwargs.get("clip_value", args[1] if len(args) > 1 else None))
                if isinstance(limit, int | float):
                    what = "the gradient's norm" if "norm" in function.__name__ else "each gradient"
                    steps.clips[steps.pending.record.gradient_location] = f"clips {what} to {limit:g}"
            return function(*args, **kwargs)
        finally:
            switch.resume(suspension)

    for name in ("clip_grad_norm_", "clip_grad_value_"):
        patches.around(torch.nn.utils, name)(clip)


def watch_checkpoints(steps: Steps, switch: ProbeSwitch, patches: Patches) -> None:
    @contextmanager
    def recomputed(reentrant: bool, preserves_generator: bool, inputs: Any) -> Iterator[None]:
        outer = steps.graph.recomputation
        if switch.on:
            cut_off = reentrant and not any(isinstance(x, Tensor) and x.requires_grad for x in inputs)
            block = Recomputation(steps.journal.here(), reentrant, bool(preserves_generator), cut_off=cut_off)
            steps.graph.recomputation = block
        try:
            yield
        finally:
            steps.graph.recomputation = outer

    @patches.around(checkpoint.CheckpointFunction, "forward")
    def reentrant(forward: Any, context: Any, function: Any, preserve_rng_state: bool, *inputs: Any) -> Any:
        with recomputed(True, preserve_rng_state, inputs):
            return forward(context, function, preserve_rng_state, *inputs)

    signature = inspect.signature(getattr(checkpoint, generator := checkpoint_generator()))

    @patches.around(checkpoint, generator)
    def not_reentrant(prepare: Any, /, *args: Any, **kwargs: Any) -> Any:
        preserve_rng_state = signature.bind(*args, **kwargs).arguments.get("preserve_rng_state", True)
        with recomputed(False, preserve_rng_state, ()):  # torch runs the block while this generator waits
            yield from prepare(*args, **kwargs)


def _total(loss: Tensor) -> Later[float]:
    if not loss.is_cpu:
        copy = to_host(unwrap(loss).detach())
        return lambda: _total(copy())()
    plain = not loss.ndim and not transforms_are_active()
    total = float(loss.item().real if plain else as_array(loss).sum().real)
    return lambda: total
