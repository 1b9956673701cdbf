"""The public functions.

Trouble raises TwinrunError. Each function imports what it needs when called, so none pays for another's libraries.
"""

from twinrun.comparing.api import compare, tune
from twinrun.diagnosis.api import blame, diff, record
from twinrun.training.api import predict, sweep, train

__all__ = ["blame", "compare", "diff", "predict", "record", "sweep", "train", "tune"]
