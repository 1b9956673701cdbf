"""Write a trained model as one ONNX file: its encoding, its network, and the way back to the target's units."""

import io
import json
import logging
import warnings
from contextlib import redirect_stderr
from importlib.metadata import version
from pathlib import Path

import numpy as np
import onnx
import torch
from onnx import TensorProto, compose, helper

from twinrun.common.files import make_folder, write_bytes
from twinrun.errors import TwinrunError
from twinrun.tables.columns import missing_numbers
from twinrun.training.components import as_bad_input
from twinrun.training.onnx_encoding import Nodes, encode
from twinrun.training.trained import TrainedModel

OPSET = 20  # the first with RegexFullMatch


def export_model(model: TrainedModel, path: Path) -> None:
    if torch.__version__ < "2.7":
        raise TwinrunError(
            f"Export needs the ONNX exporter of torch 2.7, and this is {torch.__version__}. Upgrade torch."
        )
    encoder, target = model.encoder, model.encoder.target
    names = [feature.name for feature in encoder.features]
    prefix = "_" * (1 + max(len(name) - len(name.lstrip("_")) for name in names))  # with which no column begins
    exported = compose.add_prefix(_export_network(model), f"{prefix}network.")
    network, op = exported.graph, Nodes(prefix)

    x = encode(op, encoder.features, missing_numbers(model.settings.data))
    op.protos += [helper.make_node("Identity", [x], [network.input[0].name]), *network.node]
    output = op("Cast", op("Reshape", network.output[0].name, [-1, encoder.outputs]), to=TensorProto.DOUBLE)
    results: dict[str, tuple[str, int, list[str | int]]]  # each output's source, type and shape
    if encoder.classes:
        label = op("Gather", np.array(encoder.classes, object), op("ArgMax", output, axis=1, keepdims=0))
        results = {
            "prediction": (label, TensorProto.STRING, ["rows"]),
            "probabilities": (op("Softmax", output), TensorProto.DOUBLE, ["rows", encoder.outputs]),
        }
    else:
        value = op("Add", op("Mul", op("Reshape", output, [-1]), target.scale), target.shift)
        results = {"prediction": (value, TensorProto.DOUBLE, ["rows"])}
    if taken := results.keys() & names:
        raise TwinrunError(f"The column {min(taken)!r} has the name of an ONNX output. Rename it, and train again.")
    op.protos += [helper.make_node("Identity", [source], [name]) for name, (source, *_) in results.items()]

    kinds = [TensorProto.STRING if own.kind == "categorical" else TensorProto.DOUBLE for own in encoder.features]
    inputs = [helper.make_tensor_value_info(name, kind, ["rows", 1]) for name, kind in zip(names, kinds, strict=True)]
    outputs = [helper.make_tensor_value_info(name, kind, shape) for name, (_, kind, shape) in results.items()]
    whole = helper.make_model(
        helper.make_graph(op.protos, "twinrun", inputs, outputs, network.initializer),
        opset_imports=exported.opset_import,
        functions=exported.functions,
        ir_version=exported.ir_version,
        producer_name="twinrun",
        producer_version=version("twinrun"),
    )
    helper.set_model_props(whole, {"target": target.name, "classes": json.dumps(encoder.classes)})
    with as_bad_input("Checking the ONNX graph", "model"):
        onnx.checker.check_model(whole, full_check=True)
    make_folder(path.parent)
    write_bytes(path.resolve(), whole.SerializeToString())


def _export_network(model: TrainedModel) -> onnx.ModelProto:
    """Let torch's exporter trace it, for any number of rows. It is talkative, most of all when it fails."""
    example, shapes = torch.zeros(3, model.encoder.inputs), ({0: torch.export.Dim("rows")},)
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            redirect_stderr(io.StringIO()),
            torch.random.fork_rng(devices=[]),
        ):
            # Not torch.onnx.export alone, which would fix the number of rows if the model cannot take any.
            traced = torch.export.export(model.network, (example,), dynamic_shapes=shapes)
            program = torch.onnx.export(traced, opset_version=OPSET, verbose=False)
    except Exception as error:  # the user's own code runs here
        while isinstance(error.__cause__, Exception):
            error = error.__cause__
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        raise TwinrunError(
            f"This model cannot be exported to ONNX ({type(error).__name__}: {reason}). Its forward must use only "
            "torch operations, and not branch on values or on the number of rows. `twinrun predict` still applies it."
        ) from error
    finally:
        logging.disable(before)
    assert program is not None
    for node in (proto := program.model_proto).graph.node:
        node.ClearField("metadata_props")  # stack traces, with the paths of this machine
    return proto
