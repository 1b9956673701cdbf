"""Open the studies of twinrun 0.1, which stored less about their scores and their scripts."""

from collections.abc import Mapping
from typing import Any

import numpy as np


def upgraded_part(arrays: Mapping[str, Any]) -> dict[str, Any]:
    """Add what an old part lacks. It has no test scores, and its empty `origin` means that its plan is unknown."""
    return {"test": np.full_like(arrays["final"], np.nan), "origin": np.bytes_(), **arrays}


def same_input(stored: str, current: str) -> bool:
    """Compare two digests. A command's joins those of its scripts with colons, where 0.1 stored only the first."""
    return stored in (current, current.partition(":")[0])
