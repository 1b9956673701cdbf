"""What a run achieved: the content of result.json."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from twinrun.settings import Task
from twinrun.tables.split import Split
from twinrun.tables.table import Table

FORMAT = 1
Status = Literal["running", "completed", "interrupted", "failed", "skipped"]
METRICS: dict[Task, tuple[str, ...]] = {
    "regression": ("mse", "rmse"),
    "classification": ("accuracy", "log_loss", "balanced_accuracy", "auc"),
}
LOSS: dict[Task, str] = {"regression": "mse", "classification": "log_loss"}
HIGHER_IS_BETTER = ("accuracy", "balanced_accuracy", "auc")


@dataclass
class DataSummary:
    rows: int = 0
    target: str = ""
    features: list[str] = field(default_factory=list)
    ignored: list[str] = field(default_factory=list)
    classes: list[str] = field(default_factory=list)
    digest: str = ""

    @staticmethod
    def of(table: Table) -> "DataSummary":
        features = [column.name for column in table.features]
        classes = list(table.target.labels)
        return DataSummary(table.rows, table.target.name, features, list(table.ignored), classes, table.digest)


@dataclass
class Result:
    format: int = FORMAT
    status: Status = "running"
    reason: str | None = None  # why it failed or was skipped
    task: Task = "regression"
    updates: int = 0
    seconds: float = 0.0
    best_epoch: int | None = None
    best: dict[str, float] = field(default_factory=dict)
    final: dict[str, float] = field(default_factory=dict)
    baseline: dict[str, float] = field(default_factory=dict)
    history: dict[str, list[float]] = field(default_factory=dict)
    data: DataSummary = field(default_factory=DataSummary)
    job: int | None = None  # its number in a sweep
    varied: dict[str, str] = field(default_factory=dict)  # in a sweep: its values of the swept keys
    test: dict[str, float] = field(default_factory=dict)  # the best epoch's weights on the test rows
    test_baseline: dict[str, float] = field(default_factory=dict)
    beats_baseline: bool | None = None  # by more than chance; on the test rows if there are any
    split: dict[str, int] = field(default_factory=dict)  # the number of train, val and test rows
    class_counts: dict[str, int] = field(default_factory=dict)

    @property
    def losses(self) -> list[float]:
        """The loss of each validation, which picks the best epoch. Runs of twinrun 0.1 have it under one name only."""
        return self.history.get("val/loss") or self.history.get(f"val/{LOSS[self.task]}", [])

    @property
    def epochs(self) -> Sequence[int]:
        """The epoch of each validation."""
        return [int(epoch) for epoch in self.history.get("epoch", ())] or range(len(self.losses))

    def scores_at(self, index: int) -> dict[str, float]:
        """Return the `train/*` and `val/*` scores of one validation."""
        return {tag: values[index] for tag, values in self.history.items() if "/" in tag}

    def validation_at(self, index: int) -> dict[str, float]:
        return {
            name: self.history[f"val/{name}"][index] for name in METRICS[self.task] if f"val/{name}" in self.history
        }

    def describe(self, table: Table, split: Split) -> None:
        """Fill in what is known before training."""
        self.task, self.data, self.baseline = table.task, DataSummary.of(table), split.baseline(split.val)
        self.test_baseline = split.baseline(split.test) if len(split.test.y) else {}
        self.split = {name: len(rows) for name, rows in split.rows._asdict().items()}
        if labels := table.target.labels:
            self.class_counts = dict(zip(labels, np.bincount(table.target.values).tolist(), strict=True))

    def append(self, entry: dict[str, float]) -> None:
        """Add a validation. The first one decides the tags, less any score that these rows do not define."""
        history = self.history or {tag: [] for tag, value in entry.items() if not math.isnan(value)}
        self.record({tag: [*values, entry[tag]] for tag, values in history.items() if tag in entry})

    def record(self, history: dict[str, list[float]]) -> None:
        """Take over a history, and the best and final scores that follow from it."""
        self.history = history
        if losses := self.losses:
            best = losses.index(min(losses))
            self.best_epoch, self.best, self.final = self.epochs[best], self.validation_at(best), self.validation_at(-1)
