"""Weights that FSDP2 has divided among the ranks. Each rank measures its own part, and `joining.py` adds them up.

Nothing here communicates, so no rank ever holds more of the model than it would without the recorder.
"""

import sys
from functools import cache
from typing import Any

import torch
from torch import Tensor

from twinrun.recording.recorder.tags import Tags

DTENSOR = "torch.distributed.tensor"
# For the forward pass, FSDP2 gathers a weight into a plain tensor. The optimizer holds the sharded one.
gathered_from: Tags[Tensor] = Tags()


def in_use() -> bool:
    return bool(gathered_from.entries)


def is_dtensor(tensor: Tensor) -> bool:
    return type(tensor) is not Tensor and isinstance(tensor, getattr(sys.modules.get(DTENSOR), "DTensor", ()))


def as_optimized(weight: Tensor) -> Tensor:
    """Return the tensor by which the optimizer knows a weight."""
    return weight if (sharded := gathered_from.get(weight)) is None else sharded


def local_part(tensor: Any) -> Tensor:
    """Return this rank's shard of a DTensor. Of several replicas of a shard, all but the first are empty."""
    places = zip(tensor.placements, tensor.device_mesh.get_coordinate(), strict=True)
    is_first = all(placement.is_shard() or not place for placement, place in places)
    with torch.no_grad():
        shard: Tensor = tensor.to_local()
        return shard if is_first else shard.new_empty(0)


def counted_here(tensor: Tensor) -> Tensor:
    """Beside sharded tensors, a plain one is counted by the first rank alone."""
    if is_dtensor(tensor):
        return local_part(tensor)
    return tensor.new_empty(0) if in_use() and _rank() else tensor


def cut_like(whole: Tensor, model: Any) -> Tensor:
    """Return values in the form of a tensor that may be a DTensor."""
    if not is_dtensor(model):
        return whole
    distribute = sys.modules[DTENSOR].distribute_tensor
    return distribute(whole, model.device_mesh, model.placements, src_data_rank=None)  # type: ignore[no-any-return]


@cache
def _rank() -> int:
    """It is still needed after the script has destroyed its process group."""
    return torch.distributed.get_rank()
