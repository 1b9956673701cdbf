"""From settings to a Lightning Trainer, and the checks that this allows before any training."""

import inspect
import logging
import os
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import Checkpoint, ProgressBar
from lightning.pytorch.loggers import Logger
from lightning.pytorch.plugins.environments import LightningEnvironment  # type: ignore[attr-defined]
from lightning.pytorch.utilities import rank_zero_only
from lightning.pytorch.utilities.seed import isolate_rng

from twinrun.errors import TwinrunError, suggest
from twinrun.settings import Settings, Task
from twinrun.tables.split import Split
from twinrun.training import components
from twinrun.training.callbacks import AtomicCheckpointIO, RunProgressBar
from twinrun.training.devices import choose_device
from twinrun.training.logs import build_loggers
from twinrun.training.result import LOSS, METRICS
from twinrun.training.trust import custom_code

TRAINER_ARGUMENTS = tuple(inspect.signature(Trainer).parameters)
# The Trainer's arguments that a run cannot leave to the user, each with what to do instead.
_RESERVED = {
    "logger": "Choose with logger=NAME; logger=none logs nothing.",
    "callbacks": "Add one with +callbacks.NAME._target_=package.Class.",
    "default_root_dir": "Choose the folder with hydra.run.dir.",
    "enable_checkpointing": "A run needs its checkpoints to resume and to predict.",
    "num_nodes": "A run trains on one machine.",
}
_RESERVED_BUT_HARMLESS = (("enable_checkpointing", True), ("num_nodes", 1))
# Lightning's warnings about things that twinrun does on purpose.
_EXPECTED_WARNINGS = (
    r"The '\w+' does not have many workers",  # the rows are tensors in memory
    r"(Checkpoint|Experiment logs) directory .* exists and is not empty",  # it is the run's folder
    r"The number of training batches .* is smaller than the logging interval",  # scores are logged per epoch
    r"The `srun` command is available",  # a run is no rank of a Slurm job
    r"GPU available but not used",  # trainer.accelerator=cpu
    r"`isinstance\(treespec, LeafSpec\)` is deprecated",  # torch 2.13's advice to Lightning 2.6
)


def build_trainer(
    settings: Settings, folder: Path, callbacks: Sequence[Callback], loggers: Sequence[Logger], show_bar: bool = False
) -> Trainer:
    """The user's callbacks come before ours, and Lightning moves those that write checkpoints to the end."""
    chosen, device = settings.trainer, choose_device(settings.trainer)
    extra: dict[str, Any] = components.instantiated("trainer", chosen.extra)
    hooks = [components.build(f"callbacks.{name}", node, Callback) for name, node in settings.callbacks.items()]
    hooks += callbacks
    if extra.pop("enable_progress_bar", show_bar) and not any(isinstance(hook, ProgressBar) for hook in hooks):
        hooks.append(RunProgressBar(chosen.max_steps))
    plugins = extra.pop("plugins", None) or []
    options: dict[str, Any] = {
        "accelerator": device,
        "devices": chosen.devices,
        "max_epochs": chosen.max_epochs,
        "precision": chosen.precision,
        "gradient_clip_val": chosen.gradient_clip_val,
        "accumulate_grad_batches": chosen.accumulate_grad_batches,
        "fast_dev_run": chosen.fast_dev_run,
        "deterministic": True if device == "cuda" else None,
        "default_root_dir": folder,
        "logger": list(loggers),
        "callbacks": hooks,
        # LightningEnvironment: inside a Slurm job, too, this is one run and not a rank of a larger one.
        "plugins": [
            AtomicCheckpointIO(),
            LightningEnvironment(),
            *(plugins if isinstance(plugins, list) else [plugins]),
        ],
        "enable_checkpointing": any(isinstance(hook, Checkpoint) for hook in hooks),
        "enable_progress_bar": any(isinstance(hook, ProgressBar) for hook in hooks),
        "enable_model_summary": False,
        "num_sanity_val_steps": 0,
    }
    with components.as_bad_input("Setting up Lightning's Trainer", "trainer"):
        return Trainer(**options | extra)


def check_settings(settings: Settings) -> None:
    """Build the Trainer and all else that needs no table, so that a mistake shows before anything is written."""
    extra = settings.trainer.extra
    components.check_keywords("trainer", Trainer, extra, "Lightning's Trainer")
    if reserved := [key for key in _RESERVED if key in extra and (key, extra[key]) not in _RESERVED_BUT_HARMLESS]:
        raise TwinrunError(f"twinrun sets trainer.{reserved[0]} itself. {_RESERVED[reserved[0]]}")
    if settings.trainer.max_steps and (extra.get("min_epochs") or extra.get("min_steps")):
        raise TwinrunError("trainer.max_steps cannot go with trainer.min_epochs or trainer.min_steps. Remove one.")
    on_cpu = settings.changed({"trainer.accelerator": "cpu", "trainer.devices": 1})  # a job may run elsewhere
    with isolated(on_cpu), tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(record=True):
        trainer = build_trainer(on_cpu, Path(folder), [], build_loggers(settings, Path(folder)))
        if not trainer.limit_val_batches or (trainer.check_val_every_n_epoch or 1) > settings.trainer.max_epochs:
            raise TwinrunError(
                "These settings never validate, and a run needs that to choose its best epoch. "
                "Check trainer.limit_val_batches and trainer.check_val_every_n_epoch."
            )
        optimizer = components.build_optimizer([torch.zeros(1, 1, requires_grad=True)], settings)
        if settings.scheduler:
            components.build_scheduler(optimizer, settings.scheduler)
        if isinstance(settings.model, dict):
            components.factory("model", settings.model)


def check_against_table(settings: Settings, split: Split, task: Task) -> None:
    """Check what depends on the table: the scores that callbacks watch, and the shapes of the user's own model."""
    tags = ["val/loss", f"train/{LOSS[task]}", *(f"val/{name}" for name in METRICS[task])]
    for name, callback in () if custom_code(settings) else settings.callbacks.items():
        if (monitor := callback.get("monitor")) not in (None, *tags):
            raise TwinrunError(f"callbacks.{name}.monitor={monitor} is not logged. {suggest(str(monitor), tags)}")
    if isinstance(settings.model, dict):
        x, wanted, target = torch.from_numpy(split.train.x[:2]), split.encoder.outputs, settings.model["_target_"]
        with isolate_rng(include_cuda=False), torch.no_grad():
            network = components.build_network(split.encoder.inputs, wanted, settings).eval()
            with components.as_bad_input(f"Running {target} on a batch of shape {tuple(x.shape)}", "model"):
                shape = tuple(network(x).shape)
        if shape != (len(x), wanted) and (shape, wanted) != ((len(x),), 1):
            raise TwinrunError(f"{target} returns the shape {shape} for {len(x)} rows. Make it ({len(x)}, {wanted}).")


@contextmanager
def isolated(settings: Settings, threads: int | None = None) -> Iterator[None]:
    """Silence Lightning's routine messages, and afterwards restore the random generators and torch's flags."""
    threads_before, deterministic = torch.get_num_threads(), torch.are_deterministic_algorithms_enabled()
    noisy = ("pytorch.utilities.rank_zero", "fabric.utilities.distributed", "pytorch.accelerators.cuda")
    levels = {logger: logger.level for logger in (logging.getLogger(f"lightning.{name}") for name in noisy)}
    on_gpu = choose_device(settings.trainer) == "cuda"
    with warnings.catch_warnings(), isolate_rng(include_cuda=on_gpu), _outside_slurm(settings):
        for message in _EXPECTED_WARNINGS:
            warnings.filterwarnings("ignore", message)
        try:
            for logger in levels:
                logger.setLevel(logging.WARNING)
            if threads and threads != threads_before:
                torch.set_num_threads(threads)  # the last bits depend on it
            yield
        finally:
            for logger, level in levels.items():
                logger.setLevel(level)
            if torch.get_num_threads() != threads_before:
                torch.set_num_threads(threads_before)
            if torch.are_deterministic_algorithms_enabled() != deterministic:
                torch.use_deterministic_algorithms(deterministic)


@contextmanager
def _outside_slurm(settings: Settings) -> Iterator[None]:
    """Keep Lightning from taking this run for one rank of the Slurm job around it.

    Given SLURM_NTASKS, it would look for an hpc_ckpt file to resume. Given SLURM_PROCID, which it reads when it is
    imported, it would leave logs and checkpoints to rank 0.
    """
    hidden = {name: os.environ.pop(name) for name in ("SLURM_NTASKS", "SLURM_PROCID") if name in os.environ}
    rank_holder: Any = rank_zero_only  # Lightning keeps the rank on this function
    rank = rank_holder.rank
    if not settings.trainer.distributed:
        rank_holder.rank = 0
    try:
        yield
    finally:
        os.environ.update(hidden)
        rank_holder.rank = rank
