"""Keep some steps in full, for the diagnosis to experiment with."""

import json
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from twinrun.recording.recorder.fingerprints import as_array, is_dense
from twinrun.recording.recorder.functions import describe
from twinrun.recording.recorder.graph import Node, ancestry
from twinrun.recording.recorder.outlines import reach
from twinrun.recording.recorder.passes import Pass
from twinrun.recording.recorder.tags import Tags
from twinrun.recording.recorder.writer import Writer
from twinrun.recording.records import Snapshot, Value, fields_of

FIRST_STEPS = 3  # kept in full
_FIRST_LOOKS = 32
_MOST_PROGRAMS = 10
_MOST_BYTES, _MOST_BYTES_ON_REQUEST, _MOST_BYTES_WHEN_SPREAD = 90_000_000, 500_000_000, 4_000_000


class Schedule:
    """Decides on which steps the operation tier looks into the models, and which of those are kept in full."""

    def __init__(self, requested: list[int]) -> None:
        self._requested = set(requested)
        self._look_until = _FIRST_LOOKS
        self._kept_programs: set[int] = set()
        self._new_programs = 0
        self._bytes_left = _MOST_BYTES
        self.advance(1)

    def advance(self, step: int) -> None:
        self._step = step
        self.closely = step <= FIRST_STEPS or step in self._requested  # each operation's result is measured too
        self._spread = step > _FIRST_LOOKS / 2 and step // (step & -step) in (1, 3)  # 24, 32, 48, 64, 96, ...
        self.looking = self.closely or self._spread or step <= self._look_until

    def met_new_program(self) -> None:
        self._new_programs += 1
        if self._new_programs <= _MOST_PROGRAMS:
            self._look_until = max(self._look_until, self._step + 2)

    def room_for(self, program: int, size: int) -> int | None:
        """Return how many bytes of tensors this step may keep, or None if it is not to be kept."""
        new = program not in self._kept_programs and len(self._kept_programs) < _MOST_PROGRAMS
        if not (self.looking and (self.closely or new or (self._spread and size < _MOST_BYTES_WHEN_SPREAD))):
            return None
        self._kept_programs.add(program)
        return _MOST_BYTES_ON_REQUEST if self._step in self._requested else self._bytes_left

    def spend(self, size: int) -> None:
        self._bytes_left -= size


class PendingSnapshot:
    """It is begun before an update, and saved after it."""

    def __init__(self, step: int, passes: list[Pass], numbers: Tags[int], room: int) -> None:
        self.record = Snapshot(step, [], [], sum(one.loss() for one in passes) if passes else None, None)
        self._arrays: dict[str, NDArray[Any]] = {}
        self._room = room
        self._weights: list[int] = []
        for one in passes:
            self._add_pass(one, numbers)

    def add_weights(self, before: Mapping[int, Tensor], gradients: Mapping[int, Tensor | None]) -> None:
        if all(map(is_dense, before.values())) and 3 * sum(tensor.nbytes for tensor in before.values()) < self._room:
            self._weights = list(before)
            for number, tensor in before.items():
                values = self._arrays[f"before{number}"] = as_array(tensor)
                gradient = gradients.get(number)
                gradient = gradient.to_dense() if gradient is not None and gradient.is_sparse else gradient
                self._arrays[f"gradient{number}"] = np.zeros_like(values) if gradient is None else as_array(gradient)

    def save(self, writer: Writer, after: Mapping[int, Tensor]) -> int:
        """Return the bytes of tensors written."""
        arrays: dict[str, Any] = self._arrays | {f"after{number}": as_array(after[number]) for number in self._weights}
        np.savez(writer.path(f"step-{self.record.step}.npz"), **arrays)
        writer.path(f"step-{self.record.step}.json").write_text(json.dumps(self.record, default=fields_of))
        return sum(array.nbytes for array in arrays.values())

    def _add_pass(self, one: Pass, numbers: Tags[int]) -> None:
        values, nodes = self.record.values, ancestry(one.ends, deep=True)
        feeds_layer, skips_layers = reach(nodes, one.ends)
        places: dict[Node, int] = {}
        by_tensor: dict[int, int] = {}
        for node in nodes:
            tensor = node.tensor
            places[node] = len(values) if tensor is None else by_tensor.setdefault(id(tensor), len(values))
            if places[node] < len(values):
                values[places[node]].primary |= node in (one.main, one.target)
            elif node.kind == "op" and node.kwargs is not None:
                values.append(_operation(node, places))
            elif tensor is not None and (number := numbers.get(tensor)) is not None and node.kind == "weight":
                values.append(Value("weight", list(node.shape), weight=number, with_grad=tensor.requires_grad))
            elif tensor is not None and is_dense(tensor) and tensor.nbytes < self._room:
                self._room -= tensor.nbytes
                self._arrays[f"value{len(values)}"] = as_array(tensor)
                kind = "data" if node.kind == "weight" else node.kind
                value = Value(kind, list(node.shape), with_grad=tensor.requires_grad, random=node.fresh)
                if kind == "data":
                    value.role = "input" if node in feeds_layer else "target" if node in skips_layers else ""
                value.primary = node in (one.main, one.target)
                values.append(value)
            else:  # a model that was not looked into, or a tensor that cannot be kept
                values.append(Value("opaque", list(node.shape), node.location, layer=node.layer))
        self.record.losses += [places[end.inner or end] for end in one.ends]


def _operation(node: Node, places: dict[Node, int]) -> Value:
    value = Value("op", list(node.shape), node.location, describe(node.func).name, _encode(node.args, places))
    value.kwargs = {key: _encode(item, places) for key, item in node.kwargs.items()}
    value.with_grad, value.layer = node.with_grad, node.layer
    value.dtype = str(node.dtype or "").removeprefix("torch.")
    if node.module:
        value.in_model, value.module, value.training = True, node.module.name, node.module.training
    if node.squares is not None:
        value.finite = math.isfinite(node.squares)
        value.squares = node.squares if value.finite else None
    return value


def _encode(value: Any, places: dict[Node, int]) -> Any:
    if isinstance(value, Node):
        return {"value": places[value.inner or value]}
    if isinstance(value, tuple):
        return [_encode(item, places) for item in value]
    if isinstance(value, slice):
        return {"slice": [None if part is None else int(part) for part in (value.start, value.stop, value.step)]}
    if isinstance(value, np.generic | np.ndarray):
        return {"array": value.tolist()} if value.ndim else value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    return {"torch": str(value)} if isinstance(value, torch.dtype) else {"other": type(value).__name__}
