"""What happens around the updates: checkpoints, TensorBoard, the progress bar, stopping on a signal."""

import time
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import lightning
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.plugins import TorchCheckpointIO
from lightning.pytorch.profilers import PassThroughProfiler

from twinrun.progress import progress_bar
from twinrun.settings import FILE_SETTINGS, Settings, spell
from twinrun.training.checkpoints import write_checkpoint
from twinrun.training.folder import RunFolder
from twinrun.training.module import Learner
from twinrun.training.result import LOSS, METRICS, Result

SECONDS_BETWEEN_SAVES = 0.5
_NOTHING = nullcontext()
# How a file is parsed would only crowd the HParams tab.
_READING = {f"data.{name}" for name in (*FILE_SETTINGS, "numeric", "categorical", "dates")}


class AtomicCheckpointIO(TorchCheckpointIO):
    """Lightning's own write goes through TMPDIR, and is not atomic when that is another filesystem."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: str | Path, storage_options: Any = None) -> None:
        write_checkpoint(checkpoint, Path(path))


class NoProfiler(PassThroughProfiler):
    """The default does nothing too, but through a new generator for each of a step's forty hooks."""

    def profile(self, action_name: str) -> Any:
        return _NOTHING


class Together(Callback):
    """Run callbacks as one. Lightning visits each at every hook, which for five doubles a small run's time."""

    def __init__(self, callbacks: list[Callback]) -> None:
        for hook in ("on_train_start", "on_train_batch_end", "on_train_epoch_end", "on_train_end", "on_exception"):
            own = [getattr(callback, hook) for callback in callbacks if hook in vars(type(callback))]
            setattr(self, hook, partial(self._call_all, own))

    @staticmethod
    def _call_all(hooks: list[Callable[..., None]], *arguments: Any) -> None:
        for hook in hooks:
            hook(*arguments)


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


class BestAndLast(Callback):
    """Write best.ckpt, last.ckpt and result.json at an epoch's end, twice a second at most.

    ModelCheckpoint would write in every epoch, and forgets its best score when a folder moves. Here the best
    follows from the history, and its weights wait in memory until the next write.
    """

    def __init__(self, folder: RunFolder, result: Result, updates: int) -> None:
        self.folder, self.result, self.updates = folder, result, updates
        self.saved_at = float("-inf")
        self.unsaved_best: dict[str, Any] | None = None

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        if self.result.best_epoch == trainer.current_epoch and trainer.is_global_zero:
            self.unsaved_best = {
                "state_dict": {name: tensor.clone() for name, tensor in module.state_dict().items()},
                "epoch": trainer.current_epoch,
                "global_step": trainer.global_step,
                "hyper_parameters": dict(module.hparams),
                "pytorch-lightning_version": lightning.__version__,
            }
        due = time.monotonic() - self.saved_at >= SECONDS_BETWEEN_SAVES or trainer.global_step >= self.updates
        if trainer.strategy.broadcast(due):
            self._save_best()  # first, so that it never lags behind last.ckpt
            trainer.save_checkpoint(self.folder.last, weights_only=False)
            if trainer.is_global_zero:
                self.folder.write_result(self.result)
            self.saved_at = time.monotonic()

    def on_exception(self, *_: Any) -> None:
        self._save_best()

    def _save_best(self) -> None:
        if self.unsaved_best:
            write_checkpoint(self.unsaved_best, self.folder.best)
            self.unsaved_best = None


class Curves(Callback):
    """Log each score by epoch and by update. A resumed run logs its earlier epochs again."""

    def __init__(self, settings: Settings, result: Result) -> None:
        self.result, self.logged = result, 0
        self.hparams = {
            key: value if type(value) in (int, float) else spell(value)
            for key, value in settings.flat().items()
            if key not in _READING
        }

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        assert trainer.logger is not None
        history, losses = self.result.history, self.result.losses
        for epoch in range(self.logged, len(losses)):
            scores = {tag: values[epoch] for tag, values in history.items() if tag != "updates"}
            # The HParams tab shows a tag's last value, so the best so far has tags of its own.
            best = losses.index(min(losses[: epoch + 1]))
            so_far = {f"best/{name}": history[f"val/{name}"][best] for name in METRICS[self.result.task]}
            if epoch == 0:
                trainer.logger.log_hyperparams(self.hparams, so_far, step=0)  # this names the tab's metrics
            trainer.logger.log_metrics(scores | (so_far if epoch else {}), step=epoch)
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

    def on_train_batch_end(self, *_: Any) -> None:
        if self.received:
            raise Stopped
