"""The scores of a model, as torchmetrics. Each takes the model's output and the encoded target."""

import math
from typing import Any

import numpy as np
import torch
from scipy import stats
from torch import Tensor
from torch.nn import functional
from torchmetrics import Metric, MetricCollection
from torchmetrics.classification import MulticlassAccuracy
from torchmetrics.utilities import dim_zero_cat

from twinrun.tables.encoder import Encoder
from twinrun.tables.split import Split
from twinrun.training.result import METRICS

CONFIDENCE = 0.95


def scores_for(outputs: int, **options: Any) -> MetricCollection:
    """Return the metrics for a model with this many outputs. One output means regression."""
    if outputs == 1:
        metrics: dict[str, Any] = {"mse": MeanLoss(), "rmse": MeanLoss(root=True)}
    else:
        metrics = {
            "accuracy": MulticlassAccuracy(outputs, average="micro"),
            "log_loss": MeanLoss(),
            "balanced_accuracy": BalancedAccuracy(outputs),
            "auc": AreaUnderROC(),
        }
    return MetricCollection(metrics, compute_groups=False, **options)


class MeanLoss(Metric):
    """The mean cross-entropy or squared error. `scale` converts the latter back to the target's units."""

    higher_is_better = False
    scale = 1.0
    class_weights: Tensor | None = None
    total: Tensor
    weight: Tensor

    def __init__(self, root: bool = False) -> None:
        super().__init__()
        self.root = root
        self.add_state("total", torch.tensor(0.0), dist_reduce_fx="sum")
        self.add_state("weight", torch.tensor(0.0), dist_reduce_fx="sum")

    def update(self, output: Tensor, y: Tensor) -> None:
        losses = row_losses(output, y)
        weights = torch.ones_like(losses) if self.class_weights is None else self.class_weights.to(y.device)[y]
        # Not in place, as a 16-bit model has 16-bit states.
        self.total, self.weight = self.total + (losses * weights).sum(), self.weight + weights.sum()

    def compute(self) -> Tensor:
        mean = self.total / self.weight
        # In double precision, which not every GPU has: a price's square may not fit a float.
        return mean.sqrt().cpu().double() * self.scale if self.root else mean.cpu().double() * self.scale**2


class BalancedAccuracy(Metric):
    """The mean recall of the classes that occur. torchmetrics' macro average adds those that are only predicted."""

    higher_is_better = True
    rows: Tensor
    right: Tensor

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.add_state("rows", torch.zeros(classes, dtype=torch.long), dist_reduce_fx="sum")
        self.add_state("right", torch.zeros(classes, dtype=torch.long), dist_reduce_fx="sum")

    def update(self, output: Tensor, y: Tensor) -> None:
        self.rows += y.bincount(minlength=len(self.rows))
        self.right += y[output.argmax(dim=1) == y].bincount(minlength=len(self.rows))

    def compute(self) -> Tensor:
        return (self.right / self.rows).nanmean()


class AreaUnderROC(Metric):
    """Each class against the rest, averaged over the classes that occur. torchmetrics counts an absent one as 0.

    It is NaN if only one class occurs.
    """

    higher_is_better = True
    outputs: list[Tensor]
    labels: list[Tensor]

    def __init__(self) -> None:
        super().__init__()
        self.add_state("outputs", [], dist_reduce_fx="cat")
        self.add_state("labels", [], dist_reduce_fx="cat")

    def update(self, output: Tensor, y: Tensor) -> None:
        self.outputs.append(output)
        self.labels.append(y)

    def compute(self) -> Tensor:
        y = dim_zero_cat(self.labels).cpu()
        ranks = torch.from_numpy(stats.rankdata(dim_zero_cat(self.outputs).cpu().double().log_softmax(dim=1), axis=0))
        rows = y.bincount()
        own_ranks = y.bincount(ranks[torch.arange(len(y)), y])
        # The Mann-Whitney statistic: the share of pairs in which a row of the class outranks one of the rest.
        return ((own_ranks - rows.double() * (rows + 1) / 2) / (rows * (len(y) - rows))).nanmean()


def score_outputs(output: Tensor, y: Tensor, encoder: Encoder) -> dict[str, float]:
    """Return the scores in the target's units, less any that is undefined, such as the AUC of one class."""
    metrics = scores_for(encoder.outputs)
    set_scale(metrics, encoder.target.scale)
    metrics.update(output.float(), y)
    scores, names = metrics.compute(), METRICS["classification" if encoder.classes else "regression"]
    return {name: score for name in names if math.isfinite(score := float(scores[name]))}


def set_scale(metrics: torch.nn.Module, scale: float) -> None:
    for metric in metrics.modules():
        if isinstance(metric, MeanLoss):
            metric.scale = scale


def row_losses(output: Tensor, y: Tensor) -> Tensor:
    if output.shape[1] == 1:
        return functional.mse_loss(output, y.to(output.dtype), reduction="none")[:, 0]
    return functional.cross_entropy(output, y, reduction="none")


def beats_baseline(output: Tensor, split: Split, balanced: bool) -> bool:
    """Whether the losses are below the baseline's by more than chance, in a paired t-test.

    `output` is for the test rows, or if there are none for the validation rows. With `balanced`, each class counts the
    same, so the best constant favours none. The rows of one group are no independent evidence, so they are summed.
    """
    examples, rows = (split.test, split.rows.test) if len(split.test.y) else (split.val, split.rows.val)
    y, constant = torch.from_numpy(examples.y), torch.zeros(1) if balanced else torch.tensor(split.baseline_output())
    sample = (row_losses(constant.float().expand_as(output), y) - row_losses(output, y)).double().numpy()
    if balanced:
        sample /= split.class_counts().clip(min=1)[examples.y]
    if (groups := split.groups_of(rows)) is not None:
        sample = np.bincount(np.unique(groups, return_inverse=True)[1], sample)
    if len(sample) < 2:
        return False
    quantile = stats.t.ppf((1 + CONFIDENCE) / 2, len(sample) - 1)
    return bool(sample.mean() > quantile * sample.std(ddof=1) / np.sqrt(len(sample)))
