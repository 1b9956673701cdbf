"""What a search found: the content of tune.json."""

from dataclasses import dataclass, field
from typing import Any, Literal

from twinrun.comparing.plan import Engine
from twinrun.comparing.statistics import Comparison, Verdict

FORMAT = 1


@dataclass(frozen=True)
class Trial:
    number: int
    values: dict[str, Any]
    loss: float | None  # on validation rows, adjusted for how hard its rounds' splits were; None if it diverged
    seeds: int


@dataclass(frozen=True)
class Tuning:
    format: int
    trials: int
    runs: int
    winner: dict[str, Any]
    command: str  # trains one model with the saved settings
    test: dict[str, float]  # the saved ensemble's; these three are empty without test rows
    default_test: dict[str, float]  # the median run of the starting settings
    test_baseline: dict[str, float]
    beats_baseline: bool | None  # by more than chance
    verdict: Verdict  # the winning settings against the starting ones, each as a single model
    comparison: Comparison
    fresh_seeds: int
    metric: str
    members: int
    test_rows: list[int]  # counted from 0, among the rows that have a target
    importance: dict[str, float]
    history: list[Trial]
    engine: Engine
    warnings: list[str]
    notes: list[str]
    seconds: float
    folder: str
    column_importance: dict[str, float] = field(default_factory=dict)  # the test loss's rise when each is shuffled
    saved: Literal["winner", "start"] = "winner"  # whose runs the ensemble holds

    def __fspath__(self) -> str:
        return self.folder
