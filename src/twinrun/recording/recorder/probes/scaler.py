"""A GradScaler's scale is no part of the loss or the gradient, and an update that it skips is a step all the same."""

from typing import Any

from torch.amp.grad_scaler import GradScaler
from torch.optim import Optimizer

from twinrun.recording.recorder.graph import tensors_in
from twinrun.recording.recorder.journal import Guard
from twinrun.recording.recorder.patches import Patches
from twinrun.recording.recorder.probes.switch import ProbeSwitch
from twinrun.recording.recorder.steps import Steps
from twinrun.recording.recorder.torch_compat import scale_of
from twinrun.recording.recorder.transfers import to_host


def watch(steps: Steps, switch: ProbeSwitch, patches: Patches) -> None:
    guard = Guard(steps.journal, "the gradient scaler")

    def unwatched(method: Any, *args: Any, **kwargs: Any) -> Any:
        with switch.shut():
            return method(*args, **kwargs)

    def note_scale(scaler: GradScaler, losses: Any, scaled: Any) -> None:
        with guard:
            for loss, product in zip(tensors_in(losses), tensors_in(scaled), strict=False):
                steps.graph.nodes.set(product, steps.graph.operand(loss))
                steps.tape.note_scaled(product, loss)
            copy = to_host(scale_of(scaler).clone())
            steps.pending.scale = lambda: float(copy())

    @patches.around(GradScaler, "scale")
    def scale(multiply: Any, scaler: GradScaler, outputs: Any) -> Any:
        scaled = unwatched(multiply, scaler, outputs)
        if switch.on and scaler.is_enabled():
            unwatched(note_scale, scaler, outputs, scaled)
        return scaled

    @patches.around(GradScaler, "unscale_")
    def unscale(divide: Any, scaler: GradScaler, optimizer: Optimizer) -> None:
        unwatched(divide, scaler, optimizer)
        steps.pending.scale = None

    @patches.around(GradScaler, "step")
    def step(try_step: Any, scaler: GradScaler, optimizer: Optimizer, *args: Any, **kwargs: Any) -> Any:
        if not scaler.is_enabled():
            return try_step(scaler, optimizer, *args, **kwargs)
        done, result = steps.journal.step, unwatched(try_step, scaler, optimizer, *args, **kwargs)
        if steps.journal.step == done:
            unwatched(steps.skip_update, optimizer)
        return result

    patches.around(GradScaler, "update")(unwatched)
