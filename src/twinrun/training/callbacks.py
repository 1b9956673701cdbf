"""What `twinrun train` adds to a Trainer: the history, exact resuming, stopping, the bar and the checkpoints."""

import math
import random
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint, ProgressBar
from lightning.pytorch.plugins import TorchCheckpointIO
from torch import Tensor

from twinrun.common.progress import progress_bar
from twinrun.settings import Settings
from twinrun.training.checkpoints import write_checkpoint
from twinrun.training.folder import RunFolder
from twinrun.training.module import TabularModule
from twinrun.training.result import LOSS, Result

SECONDS_BETWEEN_RESULTS = 0.5


class History(Callback):
    """Append each validation's scores to a Result, and write it to result.json now and then."""

    def __init__(self, result: Result, folder: RunFolder | None = None) -> None:
        self.result, self.folder = result, folder
        self.saved_at = -math.inf

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        self.started = time.perf_counter() - self.result.seconds

    def on_train_epoch_start(self, trainer: Trainer, module: LightningModule) -> None:
        self.rate = trainer.optimizers[0].param_groups[0]["lr"]  # by the validation, a scheduler has moved on
        # The last epoch's checkpoint is written by now, so result.json never runs ahead of it.
        due = self.result.losses and time.monotonic() > self.saved_at + SECONDS_BETWEEN_RESULTS
        if self.folder and trainer.is_global_zero and due:
            self.folder.write_result(self.result)
            self.saved_at = time.monotonic()

    def on_validation_end(self, trainer: Trainer, module: LightningModule) -> None:
        if trainer.sanity_checking:
            return
        assert isinstance(module, TabularModule)
        entry = {f"train/{LOSS[self.result.task]}": float(module.train_loss.compute())}
        entry |= {"train/lr": float(self.rate)} if trainer.lr_scheduler_configs else {}
        entry |= {tag: float(score) for tag, score in trainer.callback_metrics.items() if tag.startswith("val/")}
        self.result.append(entry | {"updates": trainer.global_step, "epoch": trainer.current_epoch})

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        self.result.updates, self.result.seconds = trainer.global_step, time.perf_counter() - self.started

    def on_save_checkpoint(self, trainer: Trainer, module: LightningModule, checkpoint: dict[str, Any]) -> None:
        checkpoint["history"] = self.result.history


class ExactResume(Callback):
    """Restore what Lightning's checkpoints leave out, so that a resumed run is the uninterrupted one."""

    def __init__(self) -> None:
        self.stored: dict[str, Any] = {}

    def on_save_checkpoint(self, trainer: Trainer, module: LightningModule, checkpoint: dict[str, Any]) -> None:
        name, words, *rest = np.random.get_state()
        checkpoint["should_stop"] = trainer.should_stop
        checkpoint["generators"] = {
            "cpu": torch.get_rng_state(),
            "numpy": (name, np.asarray(words).tolist(), *rest),
            "python": random.getstate(),
        } | ({"cuda": torch.cuda.get_rng_state(module.device)} if module.device.type == "cuda" else {})

    def on_load_checkpoint(self, trainer: Trainer, module: LightningModule, checkpoint: dict[str, Any]) -> None:
        self.stored = {key: checkpoint[key] for key in ("generators", "history", "should_stop") if key in checkpoint}

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        if not self.stored:
            return
        generators = self.stored["generators"]
        torch.set_rng_state(generators["cpu"])
        if "python" in generators:
            np.random.set_state(generators["numpy"])
            random.setstate(generators["python"])
        if "cuda" in generators and module.device.type == "cuda":
            torch.cuda.set_rng_state(generators["cuda"], module.device)

        trainer.should_stop |= self.stored.get("should_stop", False)
        # Lightning steps a plateau scheduler only after it has saved the epoch's checkpoint.
        for config in trainer.lr_scheduler_configs:
            if config.reduce_on_plateau and trainer.current_epoch % config.frequency == 0:
                module.lr_scheduler_step(config.scheduler, self.stored["history"]["val/loss"][-1])


class Diverged(Exception):
    """A number that should be finite is not."""

    def __init__(self, what: str, value: float, update: int) -> None:
        super().__init__(f"The {what} became {'NaN' if math.isnan(value) else 'infinite'} at update {update}.")


class Stopped(Exception):
    """A signal asked the run to stop."""


class StopWhenDue(Callback):
    """Stop on a signal, on a loss that is not finite, and after `max_steps`.

    The Trainer's own `max_steps` would stop without validating the last, partial epoch.
    """

    def __init__(self, signals: list[int], max_steps: int | None) -> None:
        self.signals, self.max_steps = signals, max_steps or math.inf

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        trainer.should_stop |= trainer.global_step >= self.max_steps

    def on_before_backward(self, trainer: Trainer, module: LightningModule, loss: Tensor) -> None:
        value = float(trainer.strategy.reduce(loss.detach().clone()))  # all processes must agree on when to stop
        if not math.isfinite(value):
            raise Diverged("loss", value, trainer.global_step + 1)

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        if self.signals:
            raise Stopped
        trainer.should_stop |= trainer.global_step >= self.max_steps

    def on_validation_end(self, trainer: Trainer, module: LightningModule) -> None:
        if not math.isfinite(value := float(trainer.callback_metrics["val/loss"])):
            raise Diverged("validation loss", value, trainer.global_step)


class RunProgressBar(ProgressBar):
    """One bar for the whole run, on standard error. Lightning's restarts each epoch, which here is too often."""

    def __init__(self, max_steps: int | None) -> None:
        super().__init__()
        self.max_steps, self.enabled = max_steps, True
        self.bar: Any = None

    def enable(self) -> None:
        self.enabled = True

    def disable(self) -> None:
        self.enabled = False

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        total = int(min(trainer.estimated_stepping_batches, self.max_steps or math.inf))
        self.bar = progress_bar(total, "update", done=trainer.global_step, shown=self.enabled)

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        self.bar.update(trainer.global_step - self.bar.n)

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        self.bar.set_postfix({"epoch": trainer.current_epoch, **trainer.progress_bar_metrics}, refresh=False)

    def on_train_end(self, *_: Any) -> None:
        if self.bar is not None:
            self.bar.close()

    def on_exception(self, *_: Any) -> None:
        self.on_train_end()


class AtomicCheckpointIO(TorchCheckpointIO):
    """Write checkpoints atomically. Lightning goes through TMPDIR, which may be on another filesystem."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: str | Path, storage_options: Any = None) -> None:
        write_checkpoint(checkpoint, Path(path))


class OneFileCheckpoint(ModelCheckpoint):
    def __init__(self, path: Path, **options: Any) -> None:
        super().__init__(path.parent, path.stem, enable_version_counter=False, **options)

    @property
    def state_key(self) -> str:
        return f"{self.filename}{self.FILE_EXTENSION}"

    def state_dict(self) -> dict[str, Any]:
        return {}  # ModelCheckpoint's state is paths, which it drops with a warning when the folder has moved


def last_checkpoint(folder: RunFolder) -> ModelCheckpoint:
    """Write last.ckpt after every epoch. A monitored checkpoint's `save_last` would write only on improvement."""
    return OneFileCheckpoint(folder.last, save_on_train_epoch_end=True)


def best_checkpoint(folder: RunFolder, settings: Settings, earlier_losses: list[float]) -> ModelCheckpoint:
    """Write best.ckpt right after the validation, and so always before the same epoch's last.ckpt."""
    # A callback may swap in the weights that it validated, as WeightAveraging does, but only in a full checkpoint.
    slim = not settings.callbacks
    best = OneFileCheckpoint(folder.best, monitor="val/loss", save_weights_only=slim, save_on_train_epoch_end=False)
    if earlier_losses:
        best.kth_best_model_path = best.best_model_path = best.format_checkpoint_name({})
        best.best_k_models = {best.best_model_path: torch.tensor(min(earlier_losses), dtype=torch.float64)}
    return best
