"""Put the probes on torch."""

import sys
from dataclasses import replace
from typing import Any, Protocol

import torch

from twinrun.recording.options import Options
from twinrun.recording.recorder.census import Census
from twinrun.recording.recorder.environment import torch_flags
from twinrun.recording.recorder.generators import CPU
from twinrun.recording.recorder.journal import Journal
from twinrun.recording.recorder.patches import Patches, Undo
from twinrun.recording.recorder.probes import autograd, compiler, loader, module, optimizer, scaler
from twinrun.recording.recorder.probes.gate import Gate
from twinrun.recording.recorder.probes.operations import Operations
from twinrun.recording.recorder.seeds import Seeds
from twinrun.recording.recorder.steps import Steps
from twinrun.recording.recorder.tags import untagged
from twinrun.recording.recorder.torch_compat import push_mode, remove_mode
from twinrun.recording.records import Ending

_SHARDING = (
    ("FSDP", "torch.distributed.fsdp", "FullyShardedDataParallel", "__init__"),
    ("FSDP", "torch.distributed.fsdp", None, "fully_shard"),
    ("DeepSpeed", "deepspeed", None, "initialize"),
)


class Host(Protocol):
    """The session, as the probes see it."""

    journal: Journal
    options: Options
    patches: Patches
    seeds: Seeds

    def step_done(self) -> None: ...

    def decline(self, reason: str) -> None: ...


class Probes:
    def __init__(self, host: Host, steps_before: int, late: bool) -> None:
        """`steps_before` were made by earlier processes. `late`: the script has been using torch already."""
        options = replace(host.options, snapshots=[step - steps_before for step in host.options.snapshots])
        self._host, self._gate, self._flags = host, Gate(), dict[str, str]()
        self._steps = steps = Steps(host.journal, options, host.seeds, Census(late), self._step_done)
        gate, patches = self._gate, host.patches
        models = module.watch(steps, gate, patches, sees_compiled=options.eager)
        compiler.watch(steps, gate, patches, models, options.eager)
        optimizer.watch(steps, gate, patches, host.decline)
        autograd.watch(steps, gate, patches)
        scaler.watch(steps, gate, patches)
        loader.watch(steps, gate, patches)
        for name, package, owner, function in _SHARDING:
            self._decline(name, package, owner, function)
        patches.add(self._open_gate, hidden_from_compiler=False)

        @patches.around(torch.utils, "swap_tensors")
        def swap_tensors(swap: Any, first: torch.Tensor, second: torch.Tensor) -> None:
            with untagged(first, second):  # it refuses tensors with weak references
                swap(first, second)

    def is_in_script(self) -> bool:
        return self._gate.open and not self._gate.fetching

    def finish(self, ending: Ending) -> None:
        self._gate.suspend()
        self._steps.finish(ending)
        ending.environment |= self._flags

    def _step_done(self) -> None:
        if not self._flags:
            self._flags = torch_flags(next((tensor.device for tensor in self._steps.state.trained.values()), CPU))
        self._host.step_done()

    def _open_gate(self) -> Undo:
        gate, mode = self._gate, Operations(self._steps, self._gate)
        gate.mode, gate.open = mode, True
        push_mode(mode)

        def close() -> None:
            gate.mode, gate.open = None, False
            remove_mode(mode)

        return close

    def _decline(self, name: str, package: str, owner: str | None, function: str) -> None:
        def refuse(start: Any, *args: Any, **kwargs: Any) -> Any:
            self._host.decline(f"uses {name}, which shards the weights. twinrun records one process, or DDP.")
            return start(*args, **kwargs)

        def patch() -> None:
            library = sys.modules[package]
            self._host.patches.around(getattr(library, owner) if owner else library, function)(refuse)

        self._host.patches.after_import(package, patch)
