"""Build a run's loggers, and log its settings and its derived curves."""

import inspect
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.loggers import Logger, TensorBoardLogger
from torch.utils.tensorboard.summary import hparams

from twinrun.settings import FILE_SETTINGS, Settings, spell
from twinrun.training.components import build, factory
from twinrun.training.result import Result
from twinrun.training.trust import BUILT_IN

# TensorBoard takes the columns of its HParams tab from one run, so each run names those of both tasks.
# It shows the first five at once.
_SCORES = ("rmse", "accuracy", "mse", "log_loss", "auc", "balanced_accuracy")
_COLUMNS = [f"{stage}/{name}" for stage in ("best", "test") for name in _SCORES]
# How a file is parsed would only crowd the tab.
_READING = {f"data.{name}" for name in (*FILE_SETTINGS, "numeric", "categorical", "dates")}


def build_loggers(settings: Settings, folder: Path) -> list[Logger]:
    """A logger gets the run's folder as `save_dir`, unless it has its own. That is not stored, as folders move."""
    loggers = []
    for name, component in settings.logger.items():
        key, defaults = f"logger.{name}", dict[str, Any](save_dir=str(folder))
        if component["_target_"] in BUILT_IN:
            defaults |= {"name": "", "version": "", "default_hp_metric": False}
        accepted = inspect.signature(factory(key, component).func).parameters.keys() - component.keys()
        loggers.append(build(key, component, Logger, **{own: defaults[own] for own in defaults.keys() & accepted}))
    return loggers


class LogHistory(Callback):
    """Put the module's scores on an axis of epochs, and add the settings and the curves that follow from the history.

    A resumed run first logs its earlier epochs again, as the old logs may run past the checkpoint.
    """

    def __init__(self, settings: Settings, result: Result) -> None:
        self.result, self.hparams = result, _hyperparameters(settings)

    def on_fit_start(self, trainer: Trainer, module: LightningModule) -> None:
        for logger in trainer.loggers:
            logger.log_hyperparams(self.hparams)
            if isinstance(logger, TensorBoardLogger) and trainer.is_global_zero:
                for summary in hparams(self.hparams, dict.fromkeys(_COLUMNS)):
                    logger.experiment.file_writer.add_summary(summary)
            for index, epoch in enumerate(self.result.epochs):
                logger.log_metrics(self.result.scores_at(index), step=epoch)
                self._log_derived(logger, index)

    def on_validation_end(self, trainer: Trainer, module: LightningModule) -> None:
        for logger in () if trainer.sanity_checking else trainer.loggers:
            if rates := self.result.history.get("train/lr"):
                logger.log_metrics({"train/lr": rates[-1]}, step=trainer.current_epoch)
            self._log_derived(logger, len(self.result.losses) - 1)

    def on_validation_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        module.log("step", float(trainer.current_epoch), sync_dist=True)  # Lightning takes this for the axis

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        self.on_validation_epoch_end(trainer, module)

    def on_test_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        module.log("step", float(self.result.best_epoch or 0), sync_dist=True)

    def _log_derived(self, logger: Logger, index: int) -> None:
        if not isinstance(logger, TensorBoardLogger):  # other loggers have one axis for all their curves
            return
        result, losses = self.result, self.result.losses[: index + 1]
        # The HParams tab shows a tag's last value, so the best so far has tags of its own.
        best = result.validation_at(losses.index(min(losses)))
        logger.log_metrics({f"best/{name}": score for name, score in best.items()}, step=result.epochs[index])
        by_update = {f"by_update/{tag}": score for tag, score in result.scores_at(index).items()}
        logger.log_metrics(by_update, step=int(result.history["updates"][index]))


def _hyperparameters(settings: Settings) -> dict[str, Any]:
    """Return the HParams tab's columns. Each needs one type in all runs, so what can be null or a list is text."""
    numeric = {key for key, default in Settings().flat().items() if type(default) in (int, float)}
    flat = settings.flat() | {
        "scheduler": (settings.scheduler or {}).get("_target_"),
        "callbacks": [*settings.callbacks],
    }
    shown = {key: value for key, value in flat.items() if key not in _READING and not key.startswith("logger")}
    return {key: value if key in numeric else spell(value) for key, value in shown.items()}
