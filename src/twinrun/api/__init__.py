"""The public functions.

Trouble raises TwinrunError. Each function imports what it needs when called, so none pays for another's libraries.
"""

from twinrun.api.diagnosing import blame, diff, record
from twinrun.api.studies import compare, tune
from twinrun.api.training import predict, sweep, train

__all__ = ["blame", "compare", "diff", "predict", "record", "sweep", "train", "tune"]
