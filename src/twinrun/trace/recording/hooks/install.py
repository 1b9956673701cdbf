"""Start recording, once the script has imported torch."""

import os
import sys
from typing import Any

import torch

from twinrun.trace.recording.hooks.loaders import watch_loaders
from twinrun.trace.recording.hooks.modules import watch_modules
from twinrun.trace.recording.hooks.optimizers import watch_optimizers
from twinrun.trace.recording.hooks.patching import around
from twinrun.trace.recording.recorder import Recorder
from twinrun.trace.recording.session import Session
from twinrun.trace.recording.sites import library_is_importing
from twinrun.trace.recording.watcher import Watcher


def install(session: Session) -> None:
    recorder = Recorder(session)
    watcher = Watcher(recorder)

    def finish() -> dict[str, Any]:
        watcher.leave()
        recorder.echo.hand_over(watcher)
        environment = {"torch": torch.__version__, "threads": str(torch.get_num_threads())}
        return recorder.finish() | {"environment": environment}

    def stand_down() -> None:
        watcher.leave()
        watcher.paused = True

    session.finish_recording = finish
    os.register_at_fork(after_in_child=stand_down)
    watch_modules(recorder, watcher)
    watch_optimizers(recorder, watcher)
    watch_loaders(recorder, watcher)
    _decline_what_cannot_be_seen(session)
    watcher.come_back(True)


def _decline_what_cannot_be_seen(session: Session) -> None:
    @around(torch, "compile")
    def compile_model(compile_it: Any, *args: Any, **kwargs: Any) -> Any:
        if not (kwargs.get("disable") or os.environ.get("TORCHDYNAMO_DISABLE") == "1") and not library_is_importing(
            sys._getframe(2)
        ):
            session.decline(
                "uses torch.compile, whose fused kernels cannot be recorded without changing them. "
                "Set TORCHDYNAMO_DISABLE=1 to compare the uncompiled runs."
            )
        return compile_it(*args, **kwargs)

    def distributed(*_: Any, **__: Any) -> None:
        session.decline("uses distributed training, and twinrun records one process only. Run it on a single device.")

    for owner, name in (
        (torch.distributed, "init_process_group"),
        (torch.multiprocessing, "spawn"),
        (torch.multiprocessing, "start_processes"),
    ):
        if hasattr(owner, name):
            around(owner, name)(distributed)
