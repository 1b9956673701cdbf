"""Plan a run that is put back on another's weights every few steps.

Training magnifies rounding errors, until two runs of the same mathematics look like any other two. In lockstep they
cannot drift, so each step can be held to the tight limits of `closeness.py`, and so can the scores.
"""

import json
import math
import shutil
from pathlib import Path

from twinrun.diagnosis.pair import Pair, is_transposed
from twinrun.recording.trace import Trace

_USUAL_BYTES = 1_000_000_000  # of checkpoints. They are deleted afterwards
_LARGE_MODELS_GET = 16  # checkpoints, or as many as half of the free disk holds
_BYTES_PER_WEIGHT = 12  # with Adam's two averages


def interval_for(trace: Trace, folder: Path) -> int | None:
    """Return after how many steps a rerun can afford a checkpoint in a folder, or None if it can hardly afford any."""
    size = _BYTES_PER_WEIGHT * sum(math.prod(trace.weights[number].shape) for number in trace.ever_updated)
    budget = min(max(_USUAL_BYTES, _LARGE_MODELS_GET * size), shutil.disk_usage(folder).free // 2)
    interval = math.ceil(size * len(trace.steps) / (budget or 1))
    return interval if 2 * interval <= len(trace.steps) else None


def write_guide(leader: Trace, follower: Trace, with_state: bool, path: Path) -> bool:
    """List the leader's checkpoints in the follower's terms, for `recording/checkpoints.py`. Return whether it has any.

    Without `with_state` the optimizer's averages are left alone, as they are in other units if the loss is.
    """
    partners = Pair(leader, follower).partners
    starts = [found[1] if (found := trace.snapshot(1)) else {} for trace in (leader, follower)]

    def entry(number: int, key: str) -> tuple[int, str, int, bool]:
        shape, partner = leader.weights[number].shape, partners.get(number, -1)
        of_a, of_b = starts[0].get(f"before{number}"), starts[1].get(f"before{partner}")
        turned = of_a is not None and of_b is not None and is_transposed(of_a, of_b)
        return partner if with_state or not key else -1, key, math.prod(shape), turned

    layouts, steps = [], {}
    for checkpoint in leader.checkpoints:
        if checkpoint.parts is not None:
            layouts.append([entry(*part) for part in checkpoint.parts])
        steps[checkpoint.step] = checkpoint.offset, checkpoint.dtype, len(layouts) - 1
    file = leader.folder.absolute() / "checkpoints.bin"
    path.write_text(json.dumps({"file": str(file), "layouts": layouts, "steps": steps}))
    return bool(steps) and leader.ever_updated <= partners.keys()
