"""Put the pieces together and run the Trainer."""

import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.loggers import TensorBoardLogger
from lightning.pytorch.plugins.environments import LightningEnvironment  # type: ignore[attr-defined]

from twinrun.data.split import Split
from twinrun.files import plain
from twinrun.settings import Settings
from twinrun.signals import deferred_signals
from twinrun.training import callbacks
from twinrun.training.checkpoints import read_checkpoint
from twinrun.training.datamodule import SplitDataModule
from twinrun.training.devices import choose_device
from twinrun.training.folder import Environment, RunFolder
from twinrun.training.module import Diverged, Learner
from twinrun.training.result import Result


def fit(folder: RunFolder, settings: Settings, split: Split, result: Result, show_bar: bool) -> Learner:
    """Train from the folder's last checkpoint, if any, and return the model with its best weights.

    However training ends, `result` and result.json say how. Under DDP every process calls this.
    """
    earlier = folder.read_environment()
    updates = settings.updates(len(split.x_train))
    with _isolated(settings, earlier.threads if earlier else None), deferred_signals() as signals:
        model = _new_model(settings, split)
        curves = callbacks.Curves(settings, result)
        hooks = [
            callbacks.StopOnSignal(signals),
            callbacks.KeepResult(result),
            curves,
            callbacks.BestAndLast(folder, result, updates),
        ]
        if show_bar:
            hooks.append(callbacks.OneBar(result, updates))
        logger = TensorBoardLogger(folder.path, name="", version="", default_hp_metric=False, max_queue=1000)
        logger.hparams = dict(curves.hparams)  # for hparams.yaml, which is written before training
        trainer = _new_trainer(settings, hooks, logger)
        try:
            if _catch_up(folder, result) < updates:
                if trainer.is_global_zero:
                    _prepare_folder(folder, settings, earlier)
                start = folder.last if folder.last.exists() else None
                trainer.fit(model, SplitDataModule(split, settings), ckpt_path=start, weights_only=True)
            model.load_state_dict(read_checkpoint(folder.best)["state_dict"])
            result.status = "completed"
        except Diverged as error:
            result.status, result.updates = "failed", trainer.global_step
            result.reason = f"{error} Try a lower optimizer.lr."
        except (Exception, SystemExit) as error:
            # A signal also ends the DataLoader's workers, and Lightning's handler exits, so any error may be one.
            result.status = "interrupted" if signals else "failed"
            if not signals:
                result.reason = f"{type(error).__name__}: {error}"
                raise
        finally:
            if trainer.is_global_zero:
                folder.write_result(result)
    return model


def fit_in_memory(settings: Settings, split: Split, result: Result, threads: int | None = None) -> None:
    """Make the same run with no files, into `result`."""
    with _isolated(settings, threads), deferred_signals() as signals:
        model = _new_model(settings, split)
        trainer = _new_trainer(settings, [callbacks.StopOnSignal(signals), callbacks.KeepResult(result)], False)
        try:
            trainer.fit(model, SplitDataModule(split, settings))
            result.status = "completed"
        except Diverged as error:
            result.status, result.reason = "failed", str(error)


def _new_model(settings: Settings, split: Split) -> Learner:
    # Not seed_everything: it leaves PL_GLOBAL_SEED behind, and only torch's generators are used.
    torch.manual_seed(settings.seed)
    encoder = split.encoder
    return Learner(encoder.inputs, encoder.outputs, encoder.target.scale, plain(settings))


def _new_trainer(settings: Settings, hooks: list[Callback], logger: Any) -> Trainer:
    return Trainer(
        accelerator=choose_device(settings.trainer),
        devices=settings.trainer.devices,
        strategy="ddp" if settings.trainer.devices > 1 else "auto",
        max_epochs=settings.trainer.max_epochs,
        callbacks=[callbacks.Together(hooks)],
        profiler=callbacks.NoProfiler(),
        logger=logger,
        # LightningEnvironment: inside a Slurm job, too, this is one run and not a rank of a larger one.
        plugins=[callbacks.AtomicCheckpointIO(), LightningEnvironment()],
        enable_checkpointing=False,  # that is, no ModelCheckpoint: see BestAndLast
        enable_progress_bar=False,
        enable_model_summary=False,
        num_sanity_val_steps=0,
        use_distributed_sampler=False,
    )


def _catch_up(folder: RunFolder, result: Result) -> int:
    """Set `result` to where last.ckpt stands, and return the number of updates made by then."""
    result.status, result.reason, result.updates = "running", None, 0
    if folder.last.exists():
        checkpoint = read_checkpoint(folder.last)
        result.record(checkpoint["history"])
        result.updates = checkpoint["global_step"]
    return result.updates


def _prepare_folder(folder: RunFolder, settings: Settings, earlier: Environment | None) -> None:
    for events in folder.path.glob("events.out.tfevents.*"):
        events.unlink()  # they may run past last.ckpt; the curves are logged again from its history
    if earlier is None:
        device = torch.cuda.get_device_name() if choose_device(settings.trainer) == "cuda" else "cpu"
        folder.write_environment(Environment(torch.get_num_threads(), device))


@contextmanager
def _isolated(settings: Settings, threads: int | None) -> Iterator[None]:
    """Train quietly and deterministically, and leave torch's global state as it was found."""
    on_gpu = choose_device(settings.trainer) == "cuda"
    threads_before, deterministic = torch.get_num_threads(), torch.are_deterministic_algorithms_enabled()
    loggers = {logger: logger.level for logger in map(logging.getLogger, ("lightning.pytorch", "lightning.fabric"))}
    gpus = range(settings.trainer.devices) if on_gpu else []
    with warnings.catch_warnings(), torch.random.fork_rng(gpus):
        warnings.filterwarnings("ignore", module="lightning|torch")
        try:
            for logger in loggers:
                logger.setLevel(logging.ERROR)
            if threads and threads != threads_before:
                torch.set_num_threads(threads)  # the last bits depend on it
            if on_gpu:
                os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
                torch.use_deterministic_algorithms(True)
            yield
        finally:
            for logger, level in loggers.items():
                logger.setLevel(level)
            if torch.get_num_threads() != threads_before:
                torch.set_num_threads(threads_before)
            if on_gpu:
                torch.use_deterministic_algorithms(deterministic)
