"""Train small PyTorch models, learn why two runs differ, and whether the difference is real.

    models for tables    tables/  training/  kernel/  tuning/
    why runs differ      sandbox/  isolation/  recording/  checkout/  stored/  diagnosis/  blaming/
    both                 comparing/  common/  cli/

Each command's public function is in its package's `api.py`. The names in `__all__` are the public API;
docs/python.md describes them.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from twinrun.errors import TwinrunError

if TYPE_CHECKING:
    from twinrun.blaming.api import blame
    from twinrun.blaming.findings import Blame, Culprit
    from twinrun.comparing.api import compare
    from twinrun.comparing.statistics import Comparison
    from twinrun.comparing.summary import Study
    from twinrun.diagnosis.api import diff
    from twinrun.diagnosis.assertion import assert_same
    from twinrun.diagnosis.findings import Cause, Diagnosis
    from twinrun.recording.api import record
    from twinrun.training.api import export, predict, sweep, train
    from twinrun.training.config.sweep import Sweep
    from twinrun.training.datamodule import TabularDataModule
    from twinrun.training.module import TabularModule
    from twinrun.training.predict import Predictions
    from twinrun.training.result import Result
    from twinrun.training.runs import Run
    from twinrun.tuning.api import tune
    from twinrun.tuning.estimators import TabularClassifier, TabularRegressor
    from twinrun.tuning.result import Tuning

__version__ = "0.4.0"
__all__ = [
    "Blame",
    "Cause",
    "Comparison",
    "Culprit",
    "Diagnosis",
    "Predictions",
    "Result",
    "Run",
    "Study",
    "Sweep",
    "TabularClassifier",
    "TabularDataModule",
    "TabularModule",
    "TabularRegressor",
    "Tuning",
    "TwinrunError",
    "assert_same",
    "blame",
    "compare",
    "diff",
    "export",
    "predict",
    "record",
    "sweep",
    "train",
    "tune",
]

# Imported on first use: `import twinrun` must not cost the import of torch.
_HOMES = {
    "Blame": "blaming.findings",
    "Culprit": "blaming.findings",
    "Cause": "diagnosis.findings",
    "Diagnosis": "diagnosis.findings",
    "Comparison": "comparing.statistics",
    "Study": "comparing.summary",
    "Predictions": "training.predict",
    "Result": "training.result",
    "Run": "training.runs",
    "Sweep": "training.config.sweep",
    "TabularDataModule": "training.datamodule",
    "TabularModule": "training.module",
    "TabularClassifier": "tuning.estimators",
    "TabularRegressor": "tuning.estimators",
    "Tuning": "tuning.result",
    "assert_same": "diagnosis.assertion",
    "blame": "blaming.api",
    "compare": "comparing.api",
    "diff": "diagnosis.api",
    "export": "training.api",
    "predict": "training.api",
    "record": "recording.api",
    "sweep": "training.api",
    "train": "training.api",
    "tune": "tuning.api",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'twinrun' has no attribute {name!r}")
    return getattr(import_module(f"twinrun.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
