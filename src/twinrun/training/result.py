"""What a run achieved: the content of result.json."""

from dataclasses import dataclass, field
from typing import Literal

from twinrun.data.table import Table
from twinrun.settings import Task

FORMAT = 1
Status = Literal["running", "completed", "interrupted", "failed", "skipped"]
METRICS: dict[Task, tuple[str, str]] = {
    "regression": ("mse", "rmse"),
    "classification": ("accuracy", "log_loss"),
}
LOSS: dict[Task, str] = {"regression": "mse", "classification": "log_loss"}  # it picks the best epoch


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

    @property
    def losses(self) -> list[float]:
        """The validation loss of each finished epoch."""
        return self.history.get(f"val/{LOSS[self.task]}", [])

    def record(self, history: dict[str, list[float]]) -> None:
        """Take over a history, and the best and final scores that follow from it."""
        self.history = history
        if losses := self.losses:
            self.best_epoch = losses.index(min(losses))
            self.best = {name: history[f"val/{name}"][self.best_epoch] for name in METRICS[self.task]}
            self.final = {name: history[f"val/{name}"][-1] for name in METRICS[self.task]}
