"""What happens around the updates: checkpoints, TensorBoard, the progress bar, stopping on a signal."""

import time
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.plugins import TorchCheckpointIO

from twinrun.progress import progress_bar
from twinrun.settings import FILE_SETTINGS, Settings, spell
from twinrun.training.checkpoints import write_checkpoint
from twinrun.training.folder import RunFolder
from twinrun.training.module import Learner
from twinrun.training.result import LOSS, METRICS, Result

SECONDS_BETWEEN_SAVES = 0.5
# How a file is parsed would only crowd the HParams tab.
_READING = {f"data.{name}" for name in (*FILE_SETTINGS, "numeric", "categorical", "dates")}


class AtomicCheckpointIO(TorchCheckpointIO):
    """Lightning's own write goes through TMPDIR, and is not atomic when that is another filesystem."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: str | Path, storage_options: Any = None) -> None:
        write_checkpoint(checkpoint, Path(path))


class KeepResult(Callback):
    """Bring a Result up to date after each epoch, for the callbacks that follow."""

    def __init__(self, result: Result) -> None:
        self.result = result
        self.started = time.perf_counter() - result.seconds

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        assert isinstance(module, Learner)
        self.result.record(module.history)
        self.result.updates = trainer.global_step
        self.result.seconds = time.perf_counter() - self.started


class BestAndLast(Checkpoint):
    """Save best.ckpt on every improvement, and last.ckpt with result.json twice a second at most.

    ModelCheckpoint forgets its best score when a folder moves; here it follows from the history.
    A resumed run repeats the epochs since last.ckpt exactly, so it may lag behind best.ckpt.
    """

    def __init__(self, folder: RunFolder, result: Result, updates: int) -> None:
        self.folder, self.result, self.updates = folder, result, updates
        self.saved_at = float("-inf")

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        if self.result.best_epoch == trainer.current_epoch:
            trainer.save_checkpoint(self.folder.best, weights_only=True)
        due = time.monotonic() - self.saved_at >= SECONDS_BETWEEN_SAVES or trainer.global_step >= self.updates
        if trainer.strategy.broadcast(due):
            trainer.save_checkpoint(self.folder.last, weights_only=False)
            if trainer.is_global_zero:
                self.folder.write_result(self.result)
            self.saved_at = time.monotonic()


class Curves(Callback):
    """Log each score by epoch and by update. A resumed run logs its earlier epochs again."""

    def __init__(self, settings: Settings, result: Result) -> None:
        self.settings, self.result = settings, result
        self.logged = 0

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        assert trainer.logger is not None
        hparams = {
            key: value if isinstance(value, int | float) else spell(value)
            for key, value in self.settings.flat().items()
            if key not in _READING
        }
        # The HParams tab shows a tag's last value, so the best so far has tags of its own.
        # They start at the baseline's scores, one step before the first epoch.
        start = {f"best/{name}": score for name, score in self.result.baseline.items()}
        trainer.logger.log_hyperparams(hparams, start, step=-1)

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        assert trainer.logger is not None
        history, losses = self.result.history, self.result.losses
        for epoch in range(self.logged, len(losses)):
            scores = {tag: values[epoch] for tag, values in history.items() if tag != "updates"}
            best = losses.index(min(losses[: epoch + 1]))
            so_far = {f"best/{name}": history[f"val/{name}"][best] for name in METRICS[self.result.task]}
            trainer.logger.log_metrics(scores | so_far, step=epoch)
            by_update = {f"by_update/{tag}": score for tag, score in scores.items()}
            trainer.logger.log_metrics(by_update, step=int(history["updates"][epoch]))
        self.logged = len(losses)


class OneBar(Callback):
    """One bar for the whole run, where Lightning's draws one per epoch and one per validation."""

    def __init__(self, result: Result, updates: int) -> None:
        self.result, self.updates = result, updates

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        self.bar = progress_bar(self.updates, "update", done=trainer.global_step)

    def on_train_batch_end(self, *_: Any) -> None:
        self.bar.update()

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        name, loss = LOSS[self.result.task], self.result.losses[-1]
        self.bar.set_postfix_str(f"epoch {trainer.current_epoch}, {name} {loss:.4g}", refresh=False)

    def on_train_end(self, *_: Any) -> None:
        self.bar.close()

    def on_exception(self, *_: Any) -> None:
        if hasattr(self, "bar"):
            self.bar.close()


class Stopped(Exception):
    """A signal asked the run to stop."""


class StopOnSignal(Callback):
    def __init__(self, received: list[int]) -> None:
        self.received = received

    def on_train_batch_start(self, *_: Any) -> None:
        if self.received:
            raise Stopped
