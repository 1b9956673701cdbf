"""Follow weights and activations through FSDP2's `fully_shard`."""

import sys
from typing import Any

from twinrun.recording.recorder import shards
from twinrun.recording.recorder.graph import tensors_in
from twinrun.recording.recorder.journal import Guard
from twinrun.recording.recorder.patches import Patches
from twinrun.recording.recorder.probes.switch import ProbeSwitch
from twinrun.recording.recorder.steps import Steps
from twinrun.recording.recorder.torch_compat import FSDP, fsdp_methods


def watch(steps: Steps, switch: ProbeSwitch, patches: Patches) -> None:
    guard = Guard(steps.journal, "the sharded model")

    def to_unsharded(gather: Any, weight: Any) -> None:
        gather(weight)
        with guard:
            shards.gathered_from.set(weight.unsharded_param, weight.sharded_param)

    def wrap_inputs(wrap: Any, group: Any, args: Any, kwargs: Any) -> Any:
        """It passes a block's inputs through an autograd function, which returns new tensors with the same values."""
        wrapped = wrap(group, args, kwargs)
        with guard, switch.shut():
            for old, new in zip(tensors_in((args, kwargs)), tensors_in(wrapped), strict=True):
                if new is not old:
                    steps.graph.nodes.set(new, steps.graph.operand(old))
        return wrapped

    def patch() -> None:
        with guard:  # without these, the sharded weights count as the script's own DTensors, and the run is declined
            if hasattr(package := sys.modules[FSDP], "fully_shard"):  # it is there from torch 2.6 on
                gathering, wrapping = fsdp_methods(package)
                patches.around(*wrapping)(wrap_inputs)
                patches.around(*gathering)(to_unsharded)

    patches.after_import(FSDP, patch)
