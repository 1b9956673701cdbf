"""Give class labels, which a run keeps as text, the type that they had."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

# What pandas would make of a file's column. A code such as 007 stays text.
_SPELLINGS = {"bool": r"(?i:true|false)", "int64": r"-?(0|[1-9]\d{0,17})", "float64": r"-?(0|[1-9]\d{0,14})(\.\d+)?"}


def typed_labels(labels: Sequence[str], dtype: str) -> NDArray[Any]:
    """`dtype` is that of the target's column. A text file has none, and then the labels' spelling decides."""
    fitting = (name for name, spelling in _SPELLINGS.items() if all(re.fullmatch(spelling, own) for own in labels))
    dtype = dtype or next(fitting, "str")
    if dtype == "bool":
        return np.array([label.casefold() == "true" for label in labels])
    return np.array(labels, object) if dtype == "str" else np.array(labels).astype(dtype)
