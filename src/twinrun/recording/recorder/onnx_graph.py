"""Put an ONNX graph on a tape. onnxruntime gives out any node's value, if that is made an output of the graph."""

import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from twinrun.recording.tape import Array, Entry, Tape

_REARRANGING = {"Identity", "Reshape", "Transpose", "Squeeze", "Unsqueeze", "Flatten", "Split"}
_OF_SHAPES = {"Shape", "Size"}
_MOST_BYTES = 2**28  # of values that are kept whole


class OnnxGraph:
    """`model` is a file's path or its bytes. This needs the packages onnx and onnxruntime."""

    def __init__(self, model: str | bytes) -> None:
        import onnx

        self._model = onnx.load_model_from_string(model) if isinstance(model, bytes) else onnx.load(model)
        graph = self._model.graph
        self._weights = {weight.name: onnx.numpy_helper.to_array(weight) for weight in graph.initializer}
        self.inputs = [value.name for value in graph.input if value.name not in self._weights]
        self.outputs = [value.name for value in graph.output]
        self._values = [name for node in graph.node for name in node.output if name]  # by serial number, from 1

    def run(self, feeds: Mapping[str, Array]) -> list[Any]:
        """As it is deployed: with the graph optimised."""
        return list(_session(self._model, is_optimised=True).run(None, dict(feeds)))

    def record(
        self,
        tape: Tape,
        feeds: Mapping[str, Array],
        locate: Callable[[int, str], str],
        transplants: Mapping[int, Array] | None = None,
    ) -> dict[str, int]:
        """Return each value's position on the tape. `locate` is given a node's number and its description.

        Only with `transplants`, even none, do the entries get serial numbers.
        """
        values = {**self._weights, **feeds, **self._all_values(feeds, transplants or {})}
        serials = {} if transplants is None else {name: number for number, name in enumerate(self._values, start=1)}
        positions: dict[str, int] = {}
        of_shapes: set[str] = set()
        room = _MOST_BYTES

        def add(name: str, entry: Entry) -> None:
            nonlocal room
            entry.take_array(values[name], whole=16 * values[name].nbytes <= room)
            room -= 0 if entry.values is None else entry.values.nbytes
            positions[name] = tape.add(entry)

        for number, node in enumerate(self._model.graph.node, start=1):
            names = [name for name in node.input if _is_numbers(values.get(name))]
            settings = [name for name in names if name in of_shapes or self._is_setting(name, values[name], positions)]
            operands = [name for name in names if name not in settings]
            if node.op_type in _OF_SHAPES or (not operands and _are_few(node, values)):
                of_shapes.update(node.output)  # like the plain numbers of a script, which match too often by chance
                continue
            location = locate(number, f"{node.op_type} {node.name}".strip())
            for name in operands:
                if name not in positions:
                    add(name, Entry("", [], [], "", location, name=name, weight=name in self._weights))
            for name in (name for name in node.output if _is_numbers(values.get(name))):
                entry = Entry(node.op_type, [positions[operand] for operand in operands], [], "", location)
                if constants := [values[own].item() for own in settings if _is_one_float(values[own])]:
                    entry.arguments = {"constant": constants[0]}
                entry.onnx_node = node.name or f"number {number}"
                entry.module = _module_of(node)
                entry.in_model = True
                entry.serial = serials.get(name, -1)
                entry.rearranges = node.op_type in _REARRANGING and bool(operands)
                add(name, entry)
        return positions

    def _is_setting(self, name: str, value: Array, positions: Mapping[str, int]) -> bool:
        return name in self._weights and name not in positions and (value.size == 1 or value.dtype.kind == "i")

    def _all_values(self, feeds: Mapping[str, Array], transplants: Mapping[int, Array]) -> dict[str, Any]:
        model = type(self._model)()
        model.CopyFrom(self._model)
        for name in self._values:
            if name not in self.outputs:
                model.graph.output.add().name = name
        names = [value.name for value in model.graph.output]
        values = dict(zip(names, _session(model, is_optimised=False).run(None, dict(feeds)), strict=True))
        if not transplants:
            return values
        for serial, numbers in transplants.items():
            name = self._values[serial - 1]
            _replace(model.graph, name, numbers.astype(values[name].dtype).reshape(values[name].shape))
        return dict(zip(names, _session(model, is_optimised=False).run(None, dict(feeds)), strict=True))


def _session(model: Any, is_optimised: bool) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # its errors are raised too
    if not is_optimised:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])


def _replace(graph: Any, name: str, values: Array) -> None:
    """Let a constant stand for one result of a node."""
    import onnx

    for node in graph.node:
        node.output[:] = [f"{own}/replaced" if own == name else own for own in node.output]
    graph.initializer.append(onnx.numpy_helper.from_array(values, name))


def _module_of(node: Any) -> str:
    """Torch's exporters leave the module's name in a node's metadata, or else in its name."""
    scopes = next((own.value for own in node.metadata_props if own.key == "pkg.torch.onnx.name_scopes"), "")
    if scopes:
        return str(["", *re.findall(r"'([^']*)'", scopes)][-2])
    return ".".join(node.name.split("/")[1:-1])


def _is_numbers(value: object) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind in "biuf"


def _is_one_float(value: Array) -> bool:
    return value.size == 1 and value.dtype.kind == "f"


def _are_few(node: Any, values: Mapping[str, Any]) -> bool:
    """Whether a node gives only a number, a shape or a list of axes."""
    results = [values[name] for name in node.output if _is_numbers(values.get(name))]
    return all(value.size == 1 or (value.dtype.kind == "i" and value.ndim == 1) for value in results)
