"""Train small PyTorch models, learn why two runs differ, and whether the difference is real.

The names in `__all__` are the public API; docs/python.md describes them.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from twinrun.api import blame, compare, diff, predict, record, sweep, train, tune
from twinrun.errors import TwinrunError

if TYPE_CHECKING:
    from twinrun.blaming.findings import Blame, Culprit
    from twinrun.comparing.statistics import Comparison
    from twinrun.comparing.summary import Study
    from twinrun.diagnosis.findings import Cause, Diagnosis
    from twinrun.training.config.sweep import Sweep
    from twinrun.training.datamodule import TabularDataModule
    from twinrun.training.module import TabularModule
    from twinrun.training.predict import Predictions
    from twinrun.training.result import Result
    from twinrun.training.runs import Run
    from twinrun.tuning.result import Tuning

__version__ = "0.2.0"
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
    "TabularDataModule",
    "TabularModule",
    "Tuning",
    "TwinrunError",
    "blame",
    "compare",
    "diff",
    "predict",
    "record",
    "sweep",
    "train",
    "tune",
]

# Imported on first use: `import twinrun` must not cost the import of torch.
_TYPES = {
    "Blame": "blaming.findings",
    "Culprit": "blaming.findings",
    "Cause": "diagnosis.findings",
    "Diagnosis": "diagnosis.findings",
    "Comparison": "study.statistics",
    "Study": "study.summary",
    "Predictions": "training.predict",
    "Result": "training.result",
    "Run": "training.runs",
    "Sweep": "config.sweep",
    "TabularDataModule": "training.datamodule",
    "TabularModule": "training.module",
    "Tuning": "tuning.result",
}


def __getattr__(name: str) -> object:
    if name not in _TYPES:
        raise AttributeError(f"module 'twinrun' has no attribute {name!r}")
    return getattr(import_module(f"twinrun.{_TYPES[name]}"), name)
