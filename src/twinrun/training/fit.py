"""Train and score one model, either in its run folder or with no files."""

import math
import random
import tempfile
from pathlib import Path

import numpy as np
import torch
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch import Trainer
from lightning.pytorch.loggers.logger import DummyLogger

from twinrun.common.files import plain
from twinrun.common.signals import deferred_signals
from twinrun.errors import TwinrunError, describe
from twinrun.settings import Settings
from twinrun.tables.split import Split
from twinrun.training.callbacks import Diverged, ExactResume, History, StopWhenDue, best_checkpoint, last_checkpoint
from twinrun.training.checkpoints import read_checkpoint
from twinrun.training.consistency import origin_of
from twinrun.training.datamodule import TabularDataModule
from twinrun.training.devices import choose_device
from twinrun.training.folder import Environment, RunFolder
from twinrun.training.logs import LogHistory, build_loggers
from twinrun.training.metrics import beats_baseline
from twinrun.training.module import TabularModule
from twinrun.training.result import METRICS, Result
from twinrun.training.trainer import build_trainer, isolated
from twinrun.training.trust import custom_code


def fit(folder: RunFolder, settings: Settings, split: Split, result: Result, show_bar: bool) -> TabularModule:
    """Train from the folder's last checkpoint, if any, and return the model with its best weights.

    However training ends, `result` and result.json say how. Under DDP every process calls this.
    """
    earlier = folder.read_environment()
    trusted = bool(custom_code(settings))  # its own code may have put objects into the checkpoints
    with isolated(settings, earlier.threads if earlier else None), deferred_signals() as signals:
        _sync_with_checkpoint(folder, result, trusted)
        callbacks = [
            StopWhenDue(signals, settings.trainer.max_steps),
            History(result, folder),
            LogHistory(settings, result),
            ExactResume(),
            best_checkpoint(folder, settings, result.losses),
            last_checkpoint(folder),
        ]
        trainer = build_trainer(settings, folder.path, callbacks, build_loggers(settings, folder.path), show_bar)
        model, data = _new_model(settings, split), TabularDataModule.from_split(settings, split)
        model.origin = origin_of(settings, split.encoder)
        try:
            if trainer.is_global_zero and earlier is None:
                device = torch.cuda.get_device_name() if choose_device(settings.trainer) == "cuda" else "cpu"
                folder.write_environment(Environment(torch.get_num_threads(), device))
            _fit(trainer, model, data, folder.last if folder.last.exists() else None, trusted)
            _sync_with_checkpoint(folder, result, trusted)  # a spawning strategy runs the callbacks elsewhere
            if result.losses:
                _score_best(trainer, model, data, folder, result, trusted)
            elif not signals:
                raise TwinrunError(
                    "Training ended before its first validation, so there is no model. "
                    "Check trainer.limit_train_batches and trainer.max_time."
                )
            result.status = "completed"
        except Diverged as error:
            result.status, result.updates = "failed", trainer.global_step
            result.reason = f"{error} Try a lower optimizer.lr."
        except (Exception, SystemExit) as error:
            # A signal also ends the DataLoader's workers, and Lightning's handler exits, so any error may be one.
            # submitit exits too, once it has requeued the job.
            result.status = "interrupted" if signals or isinstance(error, SystemExit) else "failed"
            if result.status == "failed":
                result.reason = describe(error)
            if not signals:
                raise
        finally:
            if trainer.is_global_zero:
                folder.write_result(result)
    return model


def fit_in_memory(
    settings: Settings, split: Split, result: Result, threads: int | None = None, *, test: bool = False
) -> TabularModule:
    """Train as `fit` does, filling in `result`, but leave no files.

    With `test`, the model that comes back has its best weights, and any test rows are scored.
    """
    with isolated(settings, threads), deferred_signals() as signals, tempfile.TemporaryDirectory() as scratch:
        folder = RunFolder(Path(scratch))
        callbacks = [StopWhenDue(signals, settings.trainer.max_steps), History(result)]
        callbacks += [best_checkpoint(folder, settings, [])] if test else []
        trainer = build_trainer(settings, folder.path, callbacks, [DummyLogger()])  # some callbacks need a logger
        model, data = _new_model(settings, split), TabularDataModule.from_split(settings, split)
        try:
            _fit(trainer, model, data, None, True)
            if test:
                _score_best(trainer, model, data, folder, result, True)
            result.status = "completed"
        except Diverged as error:
            result.status, result.reason = "failed", str(error)
    return model


def _new_model(settings: Settings, split: Split) -> TabularModule:
    # Not seed_everything, which leaves PL_GLOBAL_SEED behind for the caller's own Trainers.
    for seed in (random.seed, np.random.seed, torch.manual_seed):
        seed(settings.seed)
    tree = plain(settings)
    return TabularModule(
        split.encoder.inputs, split.encoder.outputs, tree["model"], tree["optimizer"], tree["scheduler"]
    )


def _fit(trainer: Trainer, model: TabularModule, data: TabularDataModule, start: Path | None, trusted: bool) -> None:
    try:
        trainer.fit(model, data, ckpt_path=start, weights_only=not trusted)
    except (MisconfigurationException, ValueError) as error:
        if "more than 1 value per channel" in str(error):
            raise TwinrunError(
                "Batch normalisation got a batch of one row. Set data.drop_last=true, or another data.batch_size."
            ) from error
        if isinstance(error, ValueError) and trainer.fit_loop.total_batch_idx >= 0:
            raise  # from training itself, where the traceback is what helps
        raise TwinrunError(f"Lightning refuses these settings: {str(error).strip()}") from error
    except RuntimeError as error:
        if "without overflow" in str(error):  # from the optimizer
            raise Diverged("step size", math.inf, trainer.global_step + 1) from None
        raise


def _sync_with_checkpoint(folder: RunFolder, result: Result, trusted: bool) -> None:
    """Copy the history and the number of updates from last.ckpt into `result`."""
    if folder.last.exists():
        checkpoint = read_checkpoint(folder.last, trusted)
        result.record(checkpoint["history"])
        result.updates = checkpoint["global_step"]


def _score_best(
    trainer: Trainer, model: TabularModule, data: TabularDataModule, folder: RunFolder, result: Result, trusted: bool
) -> None:
    """Load the best weights, score the test rows if there are any, and hold the model against the baseline."""
    if folder.best.exists():  # fast_dev_run writes no checkpoints
        model.load_state_dict(read_checkpoint(folder.best, trusted)["state_dict"])
    split = data.split
    if len(split.test.y):
        (scores,) = trainer.test(model, data, verbose=False)
        result.test = {name: score for name in METRICS[result.task] if math.isfinite(score := scores[f"test/{name}"])}
    with torch.no_grad():
        output = model.float().eval()(torch.from_numpy(split.test.x if len(split.test.y) else split.val.x))
    result.beats_baseline = beats_baseline(output, split, balanced=data.class_weights is not None)
