"""The rows of a step's batches. A small batch is copied, and sketched later along with others."""

from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
import torch
from torch import Tensor

from twinrun.recording.recorder.fingerprints import SMALL, as_array, as_rows, sketch
from twinrun.recording.recorder.torch_compat import transforms_are_active
from twinrun.recording.recorder.transfers import Later, to_host
from twinrun.recording.recorder.writer import ROW_BYTES, Writer
from twinrun.recording.records import Step

_SAMPLE_ROWS, _SAMPLE_VALUES = 8192, 2**19


@dataclass(slots=True)
class Rows:
    """One batch, as tensors until it is sketched."""

    count: int
    inputs: Tensor | None
    targets: Tensor | None
    sketches: Later[bytes] = bytes


class RowLog:
    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._waiting: list[Rows] = []
        self._sample: list[list[Later[Tensor]]] | None = []  # the first rows as they are, and their targets
        self._widths: list[int] = []
        self._sample_rows = 0
        self._token_widths: set[int] = set()

    @property
    def is_padded(self) -> bool:
        return len(self._token_widths) > 1

    def add(self, batches: list[Rows], count: int, inputs: Tensor, targets: Tensor | None) -> None:
        """Add a batch to a step's."""
        if not inputs.is_floating_point():
            self._token_widths.add(inputs.numel() // count)
        is_large = max(inputs.numel(), 0 if targets is None else targets.numel()) > SMALL
        if inputs.is_cpu and not (batches or is_large or transforms_are_active()):
            batches.append(Rows(count, inputs.data.clone(), None if targets is None else targets.data.clone()))
            self._waiting += batches
            return
        self.catch_up()
        x, y = as_rows(inputs, count), None if targets is None else as_rows(targets, count)
        batches.append(Rows(count, None, None, sketch(x, y)))
        if self._sample is not None and (len(batches) == 1 or batches[-1].sketches() not in _distinct(batches[:-1])):
            self._add_to_sample(x, y)

    def catch_up(self) -> None:
        waiting, self._waiting = self._waiting, []
        for _, group in groupby(waiting, key=_form):
            alike = list(group)
            count = sum(rows.count for rows in alike)
            x = as_rows(torch.stack([rows.inputs for rows in alike if rows.inputs is not None]), count)
            targets = [rows.targets for rows in alike if rows.targets is not None]
            y = as_rows(torch.stack(targets), count) if targets else None
            sketches, size = sketch(x, y)(), alike[0].count * ROW_BYTES
            for index, rows in enumerate(alike):
                rows.inputs, rows.targets = None, None
                rows.sketches = partial(bytes, sketches[index * size : (index + 1) * size])
            self._add_to_sample(x, y)

    def write(self, step: Step, batches: list[Rows]) -> None:
        sketches = b"".join(_distinct(batches))
        step.rows, step.offset = len(sketches) // ROW_BYTES, self._writer.write_rows(sketches)

    def save_sample(self) -> None:
        if self._sample:
            columns = zip("xy", zip(*self._sample, strict=True), strict=False)
            arrays: dict[str, Any] = {
                name: np.concatenate([as_array(part()) for part in parts]) for name, parts in columns
            }
            np.savez(self._writer.path("sample.npz"), **arrays)
        self._sample = None

    def _add_to_sample(self, x: Tensor, y: Tensor | None) -> None:
        if self._sample is None:
            return
        room = min(_SAMPLE_ROWS, max(64, _SAMPLE_VALUES // x.shape[1])) - self._sample_rows
        tensors = [x] if y is None else [x, y]
        self._widths = self._widths or [tensor.shape[1] for tensor in tensors]
        if same_width := self._widths == [tensor.shape[1] for tensor in tensors]:
            self._sample.append([to_host(tensor[:room].clone()) for tensor in tensors])
            self._sample_rows += len(x)
        if len(x) >= room or not same_width:
            self.save_sample()


def _distinct(batches: list[Rows]) -> list[bytes]:
    """A batch that serves several passes counts once."""
    return list(dict.fromkeys([rows.sketches() for rows in batches]))


def _form(rows: Rows) -> object:
    return rows.count, [(tensor.shape, tensor.dtype) for tensor in (rows.inputs, rows.targets) if tensor is not None]
