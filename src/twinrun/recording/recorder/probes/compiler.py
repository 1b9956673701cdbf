"""torch.compile. Compiled code runs with every patch lifted, so it is traced and guarded as in an unrecorded run."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.compiler import is_dynamo_compiling
from torch.optim import Optimizer

from twinrun.recording.recorder.fingerprints import digest
from twinrun.recording.recorder.graph import tensors_in
from twinrun.recording.recorder.journal import Guard
from twinrun.recording.recorder.patches import Patches
from twinrun.recording.recorder.probes.module import Models
from twinrun.recording.recorder.probes.switch import ProbeSwitch
from twinrun.recording.recorder.steps import Steps
from twinrun.recording.recorder.torch_compat import uncompiled


def watch(steps: Steps, switch: ProbeSwitch, patches: Patches, models: Models, eager: bool) -> None:
    guard = Guard(steps.journal, "the updates within compiled code")

    @patches.around(torch, "compile")
    def compile_(compile_it: Any, model: Any = None, **options: Any) -> Any:
        if model is None:  # a decorator with options
            return functools.partial(torch.compile, **options)
        location = steps.journal.here()
        with switch.shut(), patches.lifted():
            compiled = compile_it(model, **options)
            if eager:
                uncompiled()
        if isinstance(compiled, nn.Module):
            models.locations.set(compiled, location)
        elif compiled is not model and not eager:
            return watched(compiled, location)
        return compiled

    def watched(compiled: Callable[..., Any], location: str) -> Callable[..., Any]:
        has_updated = False

        @functools.wraps(compiled)
        def call(*args: Any, **kwargs: Any) -> Any:
            nonlocal has_updated
            if is_dynamo_compiling() or not patches.in_force:
                return compiled(*args, **kwargs)
            # The function may be a whole training step. The optimizer's hooks are lifted too, so only weights can tell.
            digests: list[tuple[Optimizer, int]] = []
            if switch.on and (has_updated or not steps.optimizers.in_use):
                with switch.shut(), guard:
                    digests = [(optimizer, _digest(optimizer)) for optimizer in steps.optimizers]
                    steps.before_hidden_updates()
            result = models.call_compiled(lambda: compiled(*args, **kwargs), (args, kwargs), None, location)
            with switch.shut(), guard:
                for optimizer in [optimizer for optimizer, before in digests if _digest(optimizer) != before]:
                    has_updated = True
                    steps.after_hidden_update(optimizer, tensors_in((args, kwargs)), tensors_in(result))
            return result

        return call


def _digest(optimizer: Optimizer) -> int:
    return digest(tensor for group in optimizer.param_groups for tensor in group["params"])
