"""Both runs make the same operations, and get other results. What are they given that is not alike?"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from twinrun.diagnosis.causes.randomness import other_stream
from twinrun.diagnosis.causes.values import Array, makers, summary
from twinrun.diagnosis.facts import Fact, OtherInputs, OtherNoise, OtherTargets, UsesUntrainedWeights
from twinrun.diagnosis.operations import Difference, operands_of
from twinrun.diagnosis.pair import Pair, both, gap
from twinrun.recording.records import Snapshot, Value
from twinrun.recording.trace import NamedArrays


class _Operand(NamedTuple):
    value: Value
    data: Array  # empty for the result of an operation
    operation: Value  # that takes it


def other_operand(pair: Pair, step: int) -> Fact | None:
    first, second = pair.a.snapshot(step), pair.b.snapshot(step)
    if not (first and second) or Difference(first[0].values, second[0].values):
        return None
    for a, b in zip(_operands(*first), _operands(*second), strict=False):
        if a.operation.name != b.operation.name:
            break
        if not (a.data.size and b.data.size) or gap(a.data, b.data) <= pair.precision(step).step:
            continue
        if a.value.kind == b.value.kind == "weight":
            return _other_weights(pair, step, a, b)
        if a.value.role and b.value.role:
            return other_stream(pair, step, "inputs") or _other_data(pair, step, a, b)
    return None


def _operands(snapshot: Snapshot, arrays: NamedArrays) -> Iterator[_Operand]:
    for operation in snapshot.values:
        for index in operands_of(operation):
            value = snapshot.values[index]
            key = f"before{value.weight}" if value.kind == "weight" else f"value{index}"
            yield _Operand(value, np.real(arrays.get(key, np.zeros(0))).astype(np.float64), operation)


def _other_weights(pair: Pair, step: int, a: _Operand, b: _Operand) -> Fact | None:
    ours, theirs = a.value.weight in pair.a.ever_updated, b.value.weight in pair.b.ever_updated
    if ours == theirs:
        return None
    side, weight = ("B", pair.b.weights[b.value.weight]) if ours else ("A", pair.a.weights[a.value.weight])
    return UsesUntrainedWeights(
        step=step,
        places=both(a.operation.location, b.operation.location),
        values=("trained", "untrained") if ours else ("untrained", "trained"),
        side=side,
        modules=(weight.name,),
    )


def _other_data(pair: Pair, step: int, a: _Operand, b: _Operand) -> Fact:
    ours, theirs = pair.a.steps[step - 1].noise, pair.b.steps[step - 1].noise
    if a.value.random and ours and theirs and ours.how != theirs.how:
        return OtherNoise(step=step, places=both(ours.location, theirs.location), values=(ours.how, theirs.how))
    places, calls = makers(pair, step, both(a.operation.location, b.operation.location))
    values = summary(a.data), summary(b.data)
    if a.value.shape != b.value.shape:
        values = f"shape {a.value.shape}", f"shape {b.value.shape}"
    if a.value.role == "target":
        return OtherTargets(step=step, places=places, values=values)
    return OtherInputs(step=step, places=places, values=values, calls=calls)
