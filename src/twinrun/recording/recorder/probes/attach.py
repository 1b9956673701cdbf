"""Put the probes on torch."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any, Protocol

import numpy as np
import torch

from twinrun.recording.options import Options
from twinrun.recording.recorder import shards
from twinrun.recording.recorder.arrays import Arrays
from twinrun.recording.recorder.environment import torch_flags
from twinrun.recording.recorder.generators import CPU
from twinrun.recording.recorder.journal import Guard, Journal
from twinrun.recording.recorder.patches import Patches, Undo
from twinrun.recording.recorder.probes import autograd, compiler, export, fsdp, loader, module, optimizer, scaler
from twinrun.recording.recorder.probes.operations import Operations
from twinrun.recording.recorder.probes.switch import ProbeSwitch
from twinrun.recording.recorder.registry import ModuleRegistry
from twinrun.recording.recorder.seeds import Seeds
from twinrun.recording.recorder.steps import Steps
from twinrun.recording.recorder.tags import untagged
from twinrun.recording.recorder.tape_recorder import TapeRecorder
from twinrun.recording.recorder.taping import TapeRequest
from twinrun.recording.recorder.torch_compat import push_mode, remove_mode
from twinrun.recording.records import WEIGHTS, Ending

_SHARDING = (
    ("the first FSDP, FullyShardedDataParallel", "torch.distributed.fsdp", "FullyShardedDataParallel", "__init__"),
    ("tensor parallelism", "torch.distributed.tensor.parallel", None, "parallelize_module"),
    ("DeepSpeed", "deepspeed", None, "initialize"),
)
_DIVIDES_WEIGHTS = "divides its weights by {}. twinrun records one process, DDP, or FSDP2's fully_shard."


class Host(Protocol):
    """The session, as the probes see it."""

    journal: Journal
    options: Options
    patches: Patches
    seeds: Seeds
    arrays: Arrays | None

    def step_done(self) -> None: ...

    def stop(self, reason: str) -> None: ...

    def decline(self, reason: str) -> None: ...


class Probes:
    def __init__(self, host: Host, steps_before: int, late: bool) -> None:
        """`steps_before` were made by earlier processes. `late`: the script has been using torch already."""
        options = replace(host.options, snapshots=[step - steps_before for step in host.options.snapshots])
        self._host, self._switch, self._flags = host, ProbeSwitch(), dict[str, str]()
        given = np.load(options.transplants) if options.transplants else {}
        request = TapeRequest(
            step=options.tape and options.tape - steps_before,
            shadows_from=options.shadows_from and options.shadows_from - steps_before,
            unfused=options.unfused,
            transplants={int(serial): values for serial, values in given.items()},
            watches_writes=options.watches_writes,
            notes_moments=options.notes_moments,
            window=(options.window[0], options.window[1]) if options.window else None,
            on_window_end=lambda: host.stop("the end of the tape"),
            whole=frozenset(options.whole),
            on_result=self._stop_after_last_serial,
        )
        self._tape = TapeRecorder(host.journal, request)
        if host.arrays:
            self._tape.adopt(host.arrays)
        self._steps = steps = Steps(
            host.journal, options, host.seeds, ModuleRegistry(late), self._tape, self._step_done
        )
        switch, patches = self._switch, host.patches
        with self._attaching("the calls of models"):
            models = module.watch(steps, switch, patches, sees_compiled=options.eager)
            with self._attaching("compiled code"):
                compiler.watch(steps, switch, patches, models, options.eager)
        with self._attaching(WEIGHTS):  # as updates may go unseen, no verdict can then clear the run
            optimizer.watch(steps, switch, patches, host.decline)
        with self._attaching("the clipping of gradients"):
            autograd.watch_clipping(steps, switch, patches)
        with self._attaching("checkpointed blocks"):
            autograd.watch_checkpoints(steps, switch, patches)
        with self._attaching("the gradient scaler"):
            scaler.watch(steps, switch, patches)
        with self._attaching("DataLoaders"):
            loader.watch(steps, switch, patches)
        if host.arrays:
            export.watch(self._tape, host.arrays, host.journal, switch, patches)
        fsdp.watch(steps, switch, patches)
        for name, package, owner, function in _SHARDING:
            self._decline(name, package, owner, function)
        patches.add(self._open_switch, hidden_from_compiler=False)
        with self._attaching("the values of single operations"):
            self._tape.start(patches)

        @patches.around(torch.cuda.CUDAGraph, "capture_begin")
        def capture(begin: Any, *args: Any, **kwargs: Any) -> None:
            if switch.on:  # else it is torch.compile's own graph, which lies within one call that is seen from outside
                host.decline("captures a CUDA graph, whose replays twinrun cannot see into. Run it without the graph.")
            begin(*args, **kwargs)

        @patches.around(torch.utils, "swap_tensors")
        def swap_tensors(swap: Any, first: torch.Tensor, second: torch.Tensor) -> None:
            with untagged(first, second):  # it refuses tensors with weak references
                swap(first, second)

    def is_in_script(self) -> bool:
        return self._switch.on and not self._switch.fetching

    def finish(self, ending: Ending) -> None:
        self._switch.suspend()
        self._steps.finish(ending)
        ending.has_tape = self._tape.finish()
        ending.environment |= self._flags or self._read_flags()

    @contextmanager
    def _attaching(self, what: str) -> Iterator[None]:
        """A probe that does not fit this torch is left off entirely, and the answer says what went unseen."""
        with Guard(self._host.journal, what), self._host.patches.all_or_none():
            yield

    def _read_flags(self) -> dict[str, str]:
        with Guard(self._host.journal, "torch's flags"):
            return torch_flags(next((tensor.device for tensor in self._steps.state.trained.values()), CPU))
        return {}

    def _stop_after_last_serial(self, serial: int) -> None:
        if (last := self._host.options.last_serial) and serial >= last:
            self._host.stop("the end of the tape")

    def _step_done(self) -> None:
        if self._host.journal.step == 1:
            known = {id(sharded) for _, sharded in shards.gathered_from.items()}
            if any(shards.is_dtensor(t) and id(t) not in known for t in self._steps.state.trained.values()):
                self._host.decline(_DIVIDES_WEIGHTS.format("DTensors of its own, as in tensor parallelism"))
        self._flags = self._flags or self._read_flags()
        self._host.step_done()
        if self._tape.is_spent:
            self._host.stop("the end of the shadows")

    def _open_switch(self) -> Undo:
        switch, mode = self._switch, Operations(self._steps, self._switch)
        switch.mode, switch.on = mode, True
        push_mode(mode)

        def close() -> None:
            switch.mode, switch.on = None, False
            remove_mode(mode)

        return close

    def _decline(self, name: str, package: str, owner: str | None, function: str) -> None:
        def refuse(start: Any, *args: Any, **kwargs: Any) -> Any:
            self._host.decline(_DIVIDES_WEIGHTS.format(name))
            return start(*args, **kwargs)

        def patch() -> None:
            library = sys.modules[package]
            with suppress(AttributeError):  # this version lacks the function, so no script can call it
                self._host.patches.around(getattr(library, owner) if owner else library, function)(refuse)

        self._host.patches.after_import(package, patch)
