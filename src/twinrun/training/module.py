"""The LightningModule: the MLP, its loss and its metrics."""

import inspect
import math
from typing import Any

import torch
from lightning.pytorch import LightningModule
from torch import Tensor
from torch.nn import functional
from torchmetrics import MeanMetric, MeanSquaredError, Metric
from torchmetrics.classification import MulticlassAccuracy

from twinrun.model import build_mlp, build_optimizer
from twinrun.settings import Settings
from twinrun.training.datamodule import Batch


class Diverged(Exception):
    """The loss is no longer a finite number."""

    def __init__(self, what: str, value: float, update: int) -> None:
        super().__init__(f"The {what} became {'NaN' if math.isnan(value) else 'infinite'} at update {update}.")


class Learner(LightningModule):
    """One output means regression. `target_scale` turns its errors back into the target's units."""

    def __init__(self, inputs: int, outputs: int, target_scale: float, settings: dict[str, Any]) -> None:
        super().__init__()
        self.save_hyperparameters(logger=False)  # plain data only, or weights_only=True could not load them
        self.settings = Settings.parse(settings)
        self.mlp = build_mlp(inputs, outputs, self.settings.model)
        self.regression = outputs == 1
        self.criterion = functional.mse_loss if self.regression else functional.cross_entropy
        self.units = {"mse": target_scale**2, "rmse": target_scale}

        # Under DDP every process scores all validation rows, so there is nothing to synchronise.
        metrics: dict[str, Metric]
        if self.regression:
            metrics = {
                "mse": MeanSquaredError(sync_on_compute=False),
                "rmse": MeanSquaredError(squared=False, sync_on_compute=False),
            }
        else:
            metrics = {
                "accuracy": MulticlassAccuracy(outputs, average="micro", sync_on_compute=False),
                "log_loss": MeanMetric(nan_strategy="disable", sync_on_compute=False),
            }
        self.metrics = torch.nn.ModuleDict(metrics)
        self.history: dict[str, list[float]] = {}
        self._generators: dict[str, Tensor] = {}
        self._loss_sum, self._rows_seen = 0.0, 0

    def __setattr__(self, name: str, value: Any) -> None:
        # Lightning sets `_current_fx_name` some thirty times a step, and nn.Module searches each value for parameters.
        if name in ("_current_fx_name", "_loss_sum", "_rows_seen"):
            self.__dict__[name] = value
        else:
            super().__setattr__(name, value)

    def forward(self, x: Tensor) -> Tensor:
        output: Tensor = self.mlp(x)
        return output

    def training_step(self, batch: Batch) -> Tensor:
        x, y = batch
        loss = self.criterion(self.mlp(x), y)
        # Summed by hand: `self.log` in every step would add a third to the run's time.
        value = loss.item()
        if self.trainer.world_size > 1:  # all processes must agree on when to stop
            value = float(self.trainer.strategy.reduce(loss.detach().clone()))
        if not math.isfinite(value):
            raise Diverged("loss", value, self.global_step + 1)
        self._loss_sum += value * len(x)
        self._rows_seen += len(x)
        return loss

    def on_train_batch_end(self, *_: Any) -> None:
        # Trainer(max_steps=...) would stop without validating the last, partial epoch.
        limit = self.settings.trainer.max_steps
        if limit and self.global_step >= limit:
            self.trainer.should_stop = True

    def validation_step(self, batch: Batch) -> None:
        x, y = batch
        output = self.mlp(x)
        loss_name = "mse" if self.regression else "log_loss"
        scores = {f"train/{loss_name}": self._loss_sum / self._rows_seen * self.units.get(loss_name, 1)}
        for name, metric in self.metrics.items():
            assert isinstance(metric, Metric)
            metric.reset()
            if name == "log_loss":
                metric.update(functional.cross_entropy(output, y, reduction="none"))
            else:
                metric.update(output, y)
            score = scores[f"val/{name}"] = float(metric.compute()) * self.units.get(name, 1)
            if not math.isfinite(score):
                raise Diverged("validation loss", score, self.global_step)
        for tag, score in (scores | {"updates": self.global_step}).items():
            self.history.setdefault(tag, []).append(score)
        self._loss_sum, self._rows_seen = 0.0, 0

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return build_optimizer(self.mlp.parameters(), self.settings.optimizer)

    # The next three do what Lightning's own do, without the layers for clipping, precision and nested batches.

    def optimizer_step(self, epoch: int, batch_idx: int, optimizer: Any, optimizer_closure: Any = None) -> None:
        optimizer_closure()
        try:
            optimizer.optimizer.step()
        except RuntimeError as error:
            if "overflow" not in str(error):
                raise
            raise Diverged("step size", math.inf, self.global_step + 1) from None

    def optimizer_zero_grad(self, epoch: int, batch_idx: int, optimizer: torch.optim.Optimizer) -> None:
        for weight in optimizer.param_groups[0]["params"]:
            weight.grad = None

    def transfer_batch_to_device(self, batch: Batch, device: torch.device, dataloader_idx: int) -> Batch:
        return batch if device.type == "cpu" else tuple(tensor.to(device) for tensor in batch)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["history"] = self.history
        checkpoint["generators"] = {"cpu": torch.get_rng_state()}
        if self.device.type == "cuda":
            checkpoint["generators"]["cuda"] = torch.cuda.get_rng_state(self.device)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.history = checkpoint.get("history", {})  # best.ckpt has only the weights
        self._generators = checkpoint.get("generators", {})

    def on_train_start(self) -> None:
        # The next epoch's row order and dropout masks come from these.
        generators = self._generators
        if "cpu" in generators:
            torch.set_rng_state(generators["cpu"])
        if "cuda" in generators and self.device.type == "cuda":
            torch.cuda.set_rng_state(generators["cuda"], self.device)


# Lightning inspects this signature in every step, and `inspect` takes a stored one as it is.
Learner.training_step.__signature__ = inspect.signature(Learner.training_step)  # type: ignore[attr-defined]
