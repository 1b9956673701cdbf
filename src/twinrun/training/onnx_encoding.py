"""An Encoder as ONNX nodes. It mirrors `ColumnEncoder.write`, and tests/training/test_export.py holds the two equal."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from twinrun.tables.encoder import ColumnEncoder, label_key

_SECONDS_PER_DAY = 86400.0


@dataclass
class Nodes:
    """A list of nodes, whose results are numbered after `prefix`."""

    prefix: str
    protos: list[NodeProto] = field(default_factory=list)

    def __call__(self, operation: str, *operands: Any, **attributes: Any) -> str:
        """Add a node, and return the name of its result. An operand is such a name, or else a constant."""
        inputs = [
            own if isinstance(own, str) else self("Constant", value=numpy_helper.from_array(np.asarray(own)))
            for own in operands
        ]
        name = f"{self.prefix}{len(self.protos)}"
        self.protos.append(helper.make_node(operation, inputs, [name], **attributes))
        return name


def encode(op: Nodes, features: Sequence[ColumnEncoder], markers: Sequence[float]) -> str:
    """From an input for each column to the network's inputs. `markers` are numbers that stand for a missing one."""
    parts = []
    for feature in features:
        if feature.kind == "categorical":
            parts += [op("RegexFullMatch", feature.name, pattern=_spellings(label)) for label in feature.categories]
        elif feature.kind == "date":
            parts += _number(op, feature, op("Div", feature.name, _SECONDS_PER_DAY), ())
        else:
            parts += _number(op, feature, feature.name, markers)
    return op("Concat", *(op("Cast", part, to=TensorProto.FLOAT) for part in parts), axis=1)


def _number(op: Nodes, feature: ColumnEncoder, values: str, markers: Sequence[float]) -> list[str]:
    missing = op("Or", op("IsNaN", values), op("Equal", op("Abs", values), math.inf))
    for marker in markers:
        missing = op("Or", missing, op("Equal", values, marker))
    filled = op("Where", missing, feature.fill, values)
    parts = [op("Div", op("Sub", filled, feature.shift), feature.scale)]
    for period in feature.periods:
        turns = op("Div", filled, period)
        angle = op("Cast", op("Mul", op("Sub", turns, op("Floor", turns)), 2 * math.pi), to=TensorProto.FLOAT)
        parts += [op("Where", missing, np.float32(0), op(wave, angle)) for wave in ("Sin", "Cos")]
    if feature.frequencies:
        angles = op("Mul", op("Cast", parts[0], to=TensorProto.FLOAT), np.array(feature.frequencies, np.float32))
        parts += [op("Div", op(wave, angles), np.float32(2)) for wave in ("Sin", "Cos")]
    if edges := feature.edges:
        through = op("Div", op("Sub", filled, edges[:-1]), np.diff(edges))
        parts.append(op("Sub", op("Clip", through, 0.0, 1.0), 0.5))
    return parts


def _spellings(label: str) -> str:
    """Return a pattern for the spellings that `label_key` takes for this label: in any padding and letter case."""
    key = label_key(label)
    words = "|".join(r"[\s\pZ]+".join(map(re.escape, own.split())) for own in dict.fromkeys([label, key]))
    case = "" if len(key) == 1 else "i"
    ending = r"(\.0*)?" if key.lstrip("-").isdigit() else r"\.?" if case else ""
    return rf"[\s\pZ]*(?{case}:{words}){ending}[\s\pZ]*"
