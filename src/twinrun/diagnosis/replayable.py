"""A recorded step as the subject of experiments: its parts, and how it takes on another's operands."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from twinrun.diagnosis.operations import operands_of
from twinrun.diagnosis.replay import Array, Replayed, replay
from twinrun.recording.operations import is_loss, short_name
from twinrun.recording.records import Snapshot, Value
from twinrun.recording.trace import NamedArrays


class SideInput(NamedTuple):
    values: Array
    location: str  # of the layer that takes it


@dataclass
class ReplayableStep:
    snapshot: Snapshot
    arrays: NamedArrays
    cut: int | None = None  # the layer that counts as the last, if later ones only serve the loss

    @property
    def values(self) -> list[Value]:
        return self.snapshot.values

    @cached_property
    def last_layer(self) -> int:
        """The last that is trained, if any is: a teacher or a target network may run after it."""
        layers = [(value.with_grad, index) for index, value in enumerate(self.values) if value.layer and value.shape]
        return max(layers, default=(False, -1))[1] if self.cut is None else self.cut

    def cut_like(self, other: "ReplayableStep") -> "ReplayableStep":
        """A loss may take a further pass, as for consistency. The model then ends where the other's does."""
        ours, theirs = ([n for n, v in enumerate(side.values) if v.layer and v.with_grad] for side in (self, other))
        alike = all(self.values[n].shape == other.values[m].shape for n, m in zip(ours, theirs, strict=False))
        if not (alike and 0 < len(theirs) < len(ours) and len(self.snapshot.losses) == len(other.snapshot.losses)):
            return self
        cut = ours[len(theirs) - 1]
        downstream = {cut}
        for index, value in enumerate(self.values):
            if downstream.intersection(operands_of(value)):
                downstream.add(index)
        return self if downstream.intersection(ours[len(theirs) :]) else replace(self, cut=cut)

    @cached_property
    def output(self) -> int:
        """The operation that gives the model's output: the last within a module, before any loss."""
        output = self.last_layer
        for index, value in enumerate(self.values):
            if value.kind == "op" and {"value": output} in value.args:
                if not value.in_model or is_loss(short_name(value.name)) or self._meets_target(value):
                    break
                output = index
        return output

    def model_and_loss(self) -> tuple[list[Value], list[Value]]:
        """Split the operations. With several heads, one's loss may be taken before the next one runs."""
        model: set[int] = set()
        for index, value in reversed(list(enumerate(self.values[: self.output + 1]))):
            if index in model or value.layer or value.in_model:
                model |= {index, *operands_of(value)}
        return (
            [value for index, value in enumerate(self.values) if index in model],
            [value for index, value in enumerate(self.values) if index not in model],
        )

    def _meets_target(self, value: Value) -> bool:
        return any({"value": index} in value.args for index in self._main("target"))

    def _main(self, role: str) -> list[int]:
        """The input or the target of each pass."""
        return [index for index, v in enumerate(self.values) if v.primary and v.role == role and v.shape]

    @cached_property
    def rows(self) -> int:
        return sum(self.values[index].shape[0] for index in self._main("target") or self._main("input"))

    def _side_operands(self, only_by_chance: bool) -> list[int]:
        """What else changes from batch to batch: noise and carried state, and unless `only_by_chance`, masks."""
        sizes = {self.values[index].shape[0] for index in self._main("input") + self._main("target")}

        def varies(value: Value) -> bool:
            per_row = not sizes.isdisjoint(value.shape[:2])
            # At step 1, a constant that was drawn while setting up looks like fresh noise.
            noise = value.random and (per_row or self.snapshot.step > 1)
            return noise or (per_row and not only_by_chance)

        data = [index for index, v in enumerate(self.values) if v.kind == "data" and not v.primary and varies(v)]
        return data + [index for index, value in enumerate(self.values) if value.kind == "state"]

    def side_inputs(self) -> list[SideInput]:
        """The data, other than the batch, that goes straight into a linear or convolutional layer."""
        layers = [v for v in self.values if v.layer and short_name(v.name).startswith(("linear", "conv"))]
        return [
            SideInput(self.arrays[f"value{index}"], layer.location)
            for layer in layers
            for index in operands_of(layer)[:1]
            if self.values[index].kind == "data" and not self.values[index].primary
        ]

    def run(self, injected: tuple[int, Array] | None = None) -> Replayed | None:
        return replay(self.snapshot, self.arrays, {self.last_layer, self.output}, injected)

    def penalty(self) -> tuple[float, str] | None:
        """The size and the line of a term in the loss that depends on the weights alone, if there is one."""
        weighted: set[int] = set()
        by_row: set[int] = set()
        terms: dict[int, str] = {}
        for index, value in enumerate(self.values):
            operands = set(operands_of(value))
            if value.kind == "weight" or operands & weighted:
                weighted.add(index)
            if value.role or operands & by_row:
                by_row.add(index)
            if index in by_row and index > self.output and not value.shape and "add" in short_name(value.name):
                terms |= dict.fromkeys(operands & weighted - by_row, value.location)
        result = replay(self.snapshot, self.arrays, set(terms)) if terms else None
        total = sum(float(term.sum()) for term in result.values.values()) if result else 0
        return (total, next(iter(terms.values()))) if total else None

    def reproduces_itself(self, tolerance: float, has_dropout: bool) -> bool:
        """Compiled modules and custom autograd functions are not recorded well enough to run again."""
        if any(value.kind == "opaque" for value in self.values) or self.snapshot.loss is None:
            return False
        if (result := self.run()) is None:
            return False
        # A custom function shows as operations without a gradient, through which one has yet flowed.
        cut_off = [n for n, g in result.gradients.items() if not g.any() and self.arrays[f"gradient{n}"].any()]
        if cut_off and any(value.kind == "op" and not value.with_grad for value in self.values):
            return False
        return has_dropout or math.isclose(result.loss, self.snapshot.loss, rel_tol=10 * tolerance, abs_tol=1e-6)

    def with_batch_of(
        self, lender: "ReplayableStep", same_examples: bool, period: int | None = None
    ) -> "ReplayableStep | None":
        """Take the lender's batch; or its first `period` rows, again and again, up to our own number.

        On the same examples, an operand with no counterpart can stay as it is. Else there is no fair trial.
        """
        groups = [(lender._main(role), self._main(role)) for role in ("input", "target")]
        buffers = [[i for i, value in enumerate(side.values) if value.kind == "buffer"] for side in (lender, self)]
        given, own = lender._side_operands(same_examples), self._side_operands(same_examples)
        if len(given) == len(own):
            groups += [([theirs], [ours]) for theirs, ours in zip(given, own, strict=True)]
        elif not same_examples:
            return None

        arrays, rows = dict(self.arrays), self.rows if period else lender.rows
        for theirs, ours in zip(*buffers, strict=False):
            if arrays[f"value{ours}"].shape == lender.arrays[f"value{theirs}"].shape:
                arrays[f"value{ours}"] = lender.arrays[f"value{theirs}"]
        for sources, places in groups:
            offered, held = [lender.arrays[f"value{i}"] for i in sources], [arrays[f"value{i}"] for i in places]
            if (parts := _recut(offered, lender.rows, held, self.rows, period)) is not None:
                arrays |= {
                    f"value{i}": part.astype(arrays[f"value{i}"].dtype) for i, part in zip(places, parts, strict=True)
                }
            elif not same_examples:
                return None
        values = self.values
        if rows != self.rows:  # an injected output must take the new number of rows
            values = [replace(v, shape=[-1, *v.shape[1:]]) if v.kind == "op" and v.shape else v for v in values]
        return replace(self, snapshot=replace(self.snapshot, values=values), arrays=arrays)


def _recut(
    offered: list[Array], offered_rows: int, held: list[Array], held_rows: int, period: int | None
) -> list[Array] | None:
    """Return the offered values in the form of the held ones, which may be several passes' parts of a batch."""
    if not offered or not held:
        return None if offered or held else []
    flat, sizes = np.concatenate(offered, axis=None), [array.size for array in held]
    per_row = len(held) == 1 and held[0].shape[:1] == (held_rows,) and flat.size * held_rows == sizes[0] * offered_rows
    if per_row and (period or offered_rows != held_rows):
        table, rows = flat.reshape(offered_rows, -1)[:period], held_rows if period else offered_rows
        return [np.resize(table, (rows, *held[0].shape[1:]))]
    if flat.size != sum(sizes):
        return None
    return [part.reshape(array.shape) for part, array in zip(np.split(flat, np.cumsum(sizes)[:-1]), held, strict=True)]
