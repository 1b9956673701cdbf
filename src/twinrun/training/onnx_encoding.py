"""An Encoder as ONNX nodes. It mirrors `ColumnEncoder.write`, and tests/training/test_export.py holds the two equal."""

import math
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from twinrun.tables.encoder import ColumnEncoder
from twinrun.tables.labels import by_key, label_key

_SECONDS_PER_DAY = 86400.0
_SPACE = r"[\s\pZ\x{feff}\x{200b}]"  # in the syntax of RE2, which ONNX uses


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
            parts += [op("RegexFullMatch", feature.name, pattern=pattern) for pattern in _patterns(feature)]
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


def _patterns(feature: ColumnEncoder) -> list[str]:
    """Return, for each category, a pattern for the cells that `labels.find_places` takes for it.

    No pattern can normalise Unicode as `label_key` does, so each spelling that training saw is listed.
    """
    seen = {category: [category] for category in feature.categories}
    for spelling, category in feature.spellings.items():
        seen[category].append(spelling)
    alike = by_key(feature.categories)
    patterns = []
    for category, spellings in seen.items():
        key = label_key(category)
        words = _any_of(spellings)
        if len(alike[key]) == 1:
            words += "|" + _folded(key, spellings)
        patterns.append(f"{_SPACE}*({words}){_SPACE}*")
    return patterns


def _folded(key: str, spellings: list[str]) -> str:
    """Return a pattern for a label in any letter case, with a final period, or as 7.0 for 7."""
    words = _any_of([*spellings, key])
    if key.lstrip("-").isdigit():
        return rf"({words})(\.0*)?"
    if len(key) == 1:
        return words
    return rf"(?i:{words})\.?"


def _any_of(spellings: list[str]) -> str:
    """Return a pattern for these, with their accents composed or not, and with any space between their words."""
    forms = dict.fromkeys(unicodedata.normalize(form, own) for own in spellings for form in ("NFC", "NFD"))
    return "|".join(f"{_SPACE}+".join(map(re.escape, own.split())) for own in forms)
