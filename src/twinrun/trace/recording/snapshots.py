"""Keep a few steps in full, and the first rows as they are, for the diagnosis to experiment with."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from twinrun.trace.recording.fingerprints import as_array
from twinrun.trace.recording.graph import Node, Tags
from twinrun.trace.recording.passes import Pass, name_of
from twinrun.trace.recording.writer import fields_of
from twinrun.trace.records import Snapshot, Value

FIRST_STEPS = 3
_MOST_PROGRAMS = 10
_MOST_BYTES = 300_000_000
_SAMPLE_ROWS, _SAMPLE_VALUES = 8192, 2**19


class Snapshots:
    def __init__(self, folder: Path, requested: list[int]) -> None:
        self.folder, self.requested = folder, requested
        self._programs: set[int] = set()
        self._bytes_left = _MOST_BYTES
        self._sample: list[tuple[NDArray[Any], NDArray[Any] | None]] | None = []
        self._sample_rows = 0

    def wants(self, step: int, program: int, weight_bytes: int) -> bool:
        new = program not in self._programs and len(self._programs) < _MOST_PROGRAMS
        if not (step in self.requested or ((new or step <= FIRST_STEPS) and 3 * weight_bytes < self._bytes_left)):
            return False
        self._programs.add(program)
        return True

    def save(self, snapshot: Snapshot, arrays: Mapping[str, NDArray[Any]]) -> None:
        self._bytes_left -= sum(array.nbytes for array in arrays.values())
        np.savez(self.folder / f"step-{snapshot.step}.npz", allow_pickle=False, **arrays)
        (self.folder / f"step-{snapshot.step}.json").write_text(json.dumps(snapshot, default=fields_of))

    def sample(self, x: NDArray[Any], y: NDArray[Any] | None) -> None:
        if self._sample is None:
            return
        first_x, first_y = self._sample[0] if self._sample else (x, y)
        if x.shape[1:] != first_x.shape[1:] or np.shape(y)[1:] != np.shape(first_y)[1:]:  # type: ignore[arg-type]
            self.save_sample()
            return
        room = min(_SAMPLE_ROWS, max(64, _SAMPLE_VALUES // x.shape[1])) - self._sample_rows
        self._sample.append((x[:room].copy(), None if y is None else y[:room].copy()))
        self._sample_rows += len(x)
        if len(x) >= room:
            self.save_sample()

    def save_sample(self) -> None:
        if self._sample:
            parts = {"x": [x for x, _ in self._sample], "y": [y for _, y in self._sample if y is not None]}
            arrays = {name: np.concatenate(part).astype(np.float32) for name, part in parts.items() if part}
            np.savez(self.folder / "sample.npz", allow_pickle=False, **arrays)
        self._sample = None


def describe_step(step: int, passes: list[Pass], numbers: Tags[int]) -> tuple[Snapshot, dict[str, NDArray[Any]]]:
    values: list[Value] = []
    arrays: dict[str, NDArray[Any]] = {}
    losses = []
    for one in passes:
        places: dict[Node, int] = {}
        by_tensor: dict[int, int] = {}
        for index, node in enumerate(one.nodes):
            if node.tensor is not None and id(node.tensor) in by_tensor:
                places[node] = by_tensor[id(node.tensor)]
                continue
            places[node] = len(values)
            value = Value(node.kind, list(node.shape), node.site)
            if node.kind == "op":
                value.name, value.args = name_of(node), _encode(node.args, places)
                value.kwargs = {key: _encode(item, places) for key, item in node.kwargs.items()}
                value.with_grad, value.layer = node.with_grad, index in one.roles.layers
                value.in_model, value.training = node.training is not None, node.training is not False
            elif node.tensor is not None:
                by_tensor[id(node.tensor)], value.shape = len(values), list(node.tensor.shape)
                value.with_grad = node.tensor.requires_grad
                if node.kind == "weight":
                    value.weight = numbers.get(node.tensor) or 0
                else:
                    arrays[f"value{len(values)}"] = as_array(node.tensor).copy()
                    value.role = (
                        "input" if index in one.roles.inputs else "target" if index in one.roles.targets else ""
                    )
                    value.primary, value.random = node in one.batch, node.fresh
            values.append(value)
        losses += [places[end] for end in one.ends]
    return Snapshot(step, values, losses, sum(one.loss for one in passes) if passes else None, None), arrays


def _encode(value: Any, places: dict[Node, int]) -> Any:
    if isinstance(value, Node):
        return {"value": places[value]}
    if isinstance(value, tuple):
        return [_encode(item, places) for item in value]
    if isinstance(value, slice):
        return {"slice": [None if part is None else int(part) for part in (value.start, value.stop, value.step)]}
    if isinstance(value, np.generic | np.ndarray):
        return {"array": value.tolist()} if value.ndim else value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    return {"torch": str(value)} if isinstance(value, torch.dtype) else {"other": type(value).__name__}
