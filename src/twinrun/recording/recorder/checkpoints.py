"""Keep the trained weights now and then, and continue from those of another run.

Rounding errors grow from step to step. A run that is put back on another's weights shows what each step does alone.
"""

import json
from collections.abc import Mapping
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.optim import Optimizer

from twinrun.recording.options import Options
from twinrun.recording.recorder import shards
from twinrun.recording.recorder.fingerprints import as_array, is_dense
from twinrun.recording.recorder.journal import Journal
from twinrun.recording.recorder.torch_compat import unwrap
from twinrun.recording.recorder.transfers import to_host
from twinrun.recording.records import UNTRAINED_FILE, Checkpoint

_BYTES_PER_INTERVAL = 2_000_000  # then the interval doubles, so that the size grows with the logarithm of the steps
_MOST_BYTES = 40_000_000
_LARGEST_UNTRAINED = 200_000_000  # bytes in all. More than that is a frozen model, which does not drift
_UNRELATED = 0.5  # an untrained tensor that is further from the other run's is not the same one


class Checkpoints:
    def __init__(self, journal: Journal, options: Options) -> None:
        self._journal = journal
        self._fixed = options.checkpoint_every is not None
        self._interval = options.checkpoint_every or 32
        self._shadows_from = options.shadows_from
        self._written = self._doubled_at = 0
        self._parts: list[tuple[int, str]] = []
        self._guide: dict[str, Any] = json.loads(Path(options.guide).read_text()) if options.guide else {}

    @property
    def is_before_shadows(self) -> bool:
        """Whether shadows begin with the next step, in a run that leads or follows another. Both must begin alike."""
        return self._journal.step + 1 == self._shadows_from and (self._fixed or bool(self._guide))

    def level_untrained(self, tensors: list[Tensor]) -> None:
        """Running statistics and averages drift with the weights. Save the leader's, or give them to the follower."""
        if sum(tensor.nbytes for tensor in tensors) > _LARGEST_UNTRAINED:
            return
        if not self._guide:
            np.savez(self._journal.writer.path(UNTRAINED_FILE), *map(as_array, tensors))
        elif (file := Path(self._guide["file"]).with_name(UNTRAINED_FILE)).exists():
            for tensor, values in zip(tensors, np.load(file).values(), strict=False):
                own = as_array(tensor)
                if own.shape == values.shape and np.linalg.norm(own - values) <= _UNRELATED * np.linalg.norm(own):
                    tensor.data.copy_(torch.from_numpy(values))

    def save(self, trained: Mapping[int, Tensor], optimizer: Optimizer | None) -> None:
        is_due = self._journal.step % self._interval == 0 or self.is_before_shadows
        if not is_due or self._guide or shards.in_use():
            return
        tensors = _parts(trained, optimizer)
        size = sum(tensor.nbytes for tensor in tensors.values())
        if not tensors or (not self._fixed and self._written + size > _MOST_BYTES):
            return
        dtype = reduce(torch.promote_types, (tensor.dtype for tensor in tensors.values()), torch.float32)
        parts, self._parts = None if self._parts == list(tensors) else list(tensors), list(tensors)
        self._journal.write(Checkpoint(self._journal.step, self._written, str(dtype).removeprefix("torch."), parts))
        copies = [to_host(tensor.detach()) for tensor in tensors.values()] if size < _MOST_BYTES else None
        for tensor in (copy() for copy in copies) if copies else tensors.values():  # a large model goes one by one
            values = as_array(tensor).astype(str(dtype).removeprefix("torch."), copy=False)
            self._journal.writer.append("checkpoints.bin", values.tobytes())
            self._written += values.nbytes
        if not self._fixed and self._written - self._doubled_at > _BYTES_PER_INTERVAL:
            self._interval, self._doubled_at = 2 * self._interval, self._written

    def follow_guide(self, trained: Mapping[int, Tensor], optimizer: Optimizer | None) -> bool:
        """Take the other run's values, if it kept this step. `diagnosis/lockstep.py` writes the guide."""
        if not self._guide or not (entry := self._guide["steps"].get(str(self._journal.step))):
            return False
        offset, dtype, layout = entry
        own = _parts(trained, optimizer)
        with Path(self._guide["file"]).open("rb") as file, torch.no_grad():
            file.seek(offset)
            for number, key, size, transposed in self._guide["layouts"][layout]:
                values = torch.from_numpy(np.fromfile(file, dtype, size))
                if (tensor := own.get((number, key))) is not None:
                    values = values.view(tensor.shape[::-1]).T if transposed else values.view(tensor.shape)
                    tensor.data.copy_(shards.cut_like(values, tensor))
        return True


def _parts(trained: Mapping[int, Tensor], optimizer: Optimizer | None) -> dict[tuple[int, str], Tensor]:
    parts = {}
    for number, weight in trained.items():
        for key, tensor in {"": weight, **(optimizer.state.get(weight, {}) if optimizer else {})}.items():
            if isinstance(tensor, Tensor) and is_dense(tensor) and tensor.shape == weight.shape and key != "step":
                parts[number, key] = unwrap(tensor)
    return parts
