"""The LightningModule: a network, its loss, its scores and its optimizer."""

from collections.abc import Mapping
from typing import Any, Self

from lightning.pytorch import LightningModule
from torch import Tensor, nn
from torch.nn import functional
from torch.optim.lr_scheduler import ReduceLROnPlateau

from twinrun.common.files import plain
from twinrun.errors import TwinrunError
from twinrun.settings import Settings
from twinrun.tables.encoder import Encoder
from twinrun.training.components import build_network, build_optimizer, build_scheduler
from twinrun.training.consistency import encoding_of, made_with
from twinrun.training.datamodule import TabularDataModule
from twinrun.training.loaders import Batch
from twinrun.training.metrics import MeanLoss, scores_for, set_scale
from twinrun.training.trust import require_trust


class TabularModule(LightningModule):
    """Regression if there is one output, and else classification. The defaults are the post's MLP for iris.

    It logs `train/*`, `val/*` and `test/*` in the target's units. `val/loss` is the one to monitor for either task.

    Args:
        inputs, outputs: The DataModule's.
        model, optimizer, scheduler: The settings of these config groups, such as `optimizer={"lr": 0.003}`.
        net: A network to use in place of `model`. Checkpoints hold only its weights, so pass it again to load one.
        target_scale, target_shift: Undo the scaling of the target. A TabularDataModule sets them.
        trust: Whether a `_target_` in the settings may be imported.
        settings: What checkpoints of format 1 hold in place of `model` and `optimizer`.
    """

    def __init__(
        self,
        inputs: int = 4,
        outputs: int = 1,
        model: Mapping[str, Any] | None = None,
        optimizer: Mapping[str, Any] | None = None,
        scheduler: Mapping[str, Any] | None = None,
        *,
        net: nn.Module | None = None,
        target_scale: float = 1.0,
        target_shift: float = 0.0,
        trust: bool = True,
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__()
        groups = {"model": model, "optimizer": optimizer, "scheduler": scheduler}
        self.settings = Settings.parse({**(settings or {}), **{name: dict(g) for name, g in groups.items() if g}})
        require_trust(self.settings, trust, "The checkpoint", "pass trust=True")
        # Checkpoints must hold plain data only, or weights_only=True could not load them.
        model, optimizer, scheduler = (plain(self.settings)[name] for name in groups)
        self.save_hyperparameters(ignore=["net", "trust", "settings"])

        self.origin: dict[str, Any] = {}  # what a DataModule, and a run folder's other files, must agree with
        self.regression = outputs == 1
        self.mlp = build_network(inputs, outputs, self.settings) if net is None else net  # checkpoints use this name
        self.class_weights: Tensor | None
        self.register_buffer("class_weights", None, persistent=False)
        self.train_loss, self.val_loss = MeanLoss(), MeanLoss()
        self.val_scores, self.test_scores = (scores_for(outputs, prefix=prefix) for prefix in ("val/", "test/"))

    @classmethod
    def load_from_checkpoint(cls, *arguments: Any, trust: bool = False, **options: Any) -> Self:
        """As in Lightning, but a checkpoint is data: the code that it names is imported only with `trust=True`."""
        return super().load_from_checkpoint(*arguments, trust=trust, **options)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["origin"] = self.origin

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.origin = self.origin or checkpoint.get("origin", {})

    def setup(self, stage: str) -> None:
        data = self.trainer.datamodule  # type: ignore[attr-defined]
        if isinstance(data, TabularDataModule):
            if (data.inputs, data.outputs) != (self.hparams["inputs"], self.hparams["outputs"]):
                raise TwinrunError(f"This table needs TabularModule(inputs={data.inputs}, outputs={data.outputs}).")
            if stage == "fit":
                self.origin = self.origin | {"encoding": encoding_of(data.split.encoder)}
            elif not self._accepts(data.split.encoder):
                raise TwinrunError(
                    "This DataModule scales or encodes the columns otherwise than the one that the model was trained "
                    "with. Give it the same table, seed and settings, such as test_size. "
                    "For new rows, use twinrun.predict."
                )
            target = data.split.encoder.target
            self.hparams.update(target_scale=target.scale, target_shift=target.shift)
            self.class_weights = self.train_loss.class_weights = self.val_loss.class_weights = data.class_weights
        set_scale(self, self.hparams["target_scale"])

    def _accepts(self, encoder: Encoder) -> bool:
        is_new = "encoding" not in self.origin and self.hparams["target_scale"] == 1
        return is_new or made_with(encoder, self.origin, self.hparams)

    def forward(self, x: Tensor) -> Tensor:
        output: Tensor = self.mlp(x)
        return output.reshape(len(x), self.hparams["outputs"])  # a loss would broadcast (rows,) against (rows, 1)

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        x, y = batch
        output = self(x)
        self.train_loss.update(output.detach().float(), y)
        if self.regression:
            return functional.mse_loss(output, y)
        return functional.cross_entropy(output, y, self.class_weights)

    def on_train_epoch_end(self) -> None:
        self.log("train/mse" if self.regression else "train/log_loss", self.train_loss)

    def validation_step(self, batch: Batch, batch_idx: int) -> None:
        x, y = batch
        output = self(x).float()
        self.val_loss.update(output, y)
        self.val_scores.update(output, y)
        self.log("val/loss", self.val_loss, prog_bar=True)
        self.log_dict(self.val_scores)

    def test_step(self, batch: Batch, batch_idx: int) -> None:
        x, y = batch
        self.test_scores.update(self(x).float(), y)
        self.log_dict(self.test_scores)

    def predict_step(self, batch: Batch | Tensor, batch_idx: int) -> Tensor:
        """Return values in the target's units, or each class's probability."""
        output: Tensor = self(batch if isinstance(batch, Tensor) else batch[0]).float()
        if self.regression:
            return output * float(self.hparams["target_scale"]) + float(self.hparams["target_shift"])
        return output.softmax(dim=1)

    def configure_optimizers(self) -> Any:
        optimizer = build_optimizer(self.parameters(), self.settings)
        if self.settings.scheduler is None:
            return optimizer
        scheduler, interval = build_scheduler(optimizer, self.settings.scheduler)
        config = {"scheduler": scheduler, "interval": interval}
        if isinstance(scheduler, ReduceLROnPlateau):
            config |= {"monitor": "val/loss", "frequency": self.trainer.check_val_every_n_epoch or 1}
        return {"optimizer": optimizer, "lr_scheduler": config}
