"""Lightning's checkpointing, set up for a run folder that may be killed, moved and resumed."""

from pathlib import Path
from typing import Any

import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.plugins import TorchCheckpointIO

from twinrun.settings import Settings
from twinrun.training.checkpoints import write_checkpoint
from twinrun.training.folder import RunFolder


class AtomicCheckpointIO(TorchCheckpointIO):
    """Lightning's own write goes through TMPDIR, and is not atomic when that is another filesystem."""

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
    """It is a callback of its own, as a monitored one's `save_last` writes only when the score improves."""
    return OneFileCheckpoint(folder.last, save_on_train_epoch_end=True)


def best_checkpoint(folder: RunFolder, settings: Settings, earlier_losses: list[float]) -> ModelCheckpoint:
    """It saves right after the validation, so it never lags behind last.ckpt."""
    # A callback may swap in the weights that it validated, as WeightAveraging does, but only in a full checkpoint.
    slim = not settings.callbacks
    best = OneFileCheckpoint(folder.best, monitor="val/loss", save_weights_only=slim, save_on_train_epoch_end=False)
    if earlier_losses:
        best.kth_best_model_path = best.best_model_path = best.format_checkpoint_name({})
        best.best_k_models = {best.best_model_path: torch.tensor(min(earlier_losses), dtype=torch.float64)}
    return best
