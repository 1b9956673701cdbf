"""Number the weights, and keep a weight's number when the script replaces its tensor."""

import operator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from twinrun.trace.recording.fingerprints import as_array, digest, unwrap
from twinrun.trace.recording.graph import Node, Tags
from twinrun.trace.recording.writer import Writer
from twinrun.trace.records import Weight

_STEPS_KEPT = 64


class Weights:
    def __init__(self, writer: Writer) -> None:
        self.writer = writer
        self.sites: Tags[str] = Tags()  # where a parameter was made
        self.numbers: Tags[int] = Tags()
        self.updated: set[int] = set()
        self.successors: dict[int, Tensor] = {}  # by number: the result of `w - lr * g`, where w itself stays
        self._recent: dict[int, tuple[Tensor, int]] = {}  # by number: the tensor, and the last step that used it
        self._enrolled: tuple[list[Tensor], list[int]] = [], []  # the last call's, as most calls repeat it
        self._views: tuple[list[Tensor], list[int], list[NDArray[Any]]] = [], [], []

    def enrol(self, tensors: list[Tensor], step: int, site: str) -> list[int]:
        """Return the tensors' numbers. A new tensor with the values of a weight now unused is that weight, reloaded."""
        if step % _STEPS_KEPT and _are_same(tensors, self._enrolled[0]):
            return self._enrolled[1]
        known = [self.numbers.get(tensor) for tensor in tensors]
        in_use = set(known)
        numbers = [
            self._number_new(tensor, in_use, step, site) if number is None else number
            for tensor, number in zip(tensors, known, strict=True)
        ]
        for number, tensor in zip(numbers, tensors, strict=True):
            self._recent[number] = tensor, step
        if step % _STEPS_KEPT == 0:  # let go of models that the script has dropped
            self._recent = {number: use for number, use in self._recent.items() if use[1] > step - _STEPS_KEPT}
        self._enrolled = tensors, numbers
        return numbers

    def _number_new(self, tensor: Tensor, in_use: set[int | None], step: int, site: str) -> int:
        values = as_array(tensor)
        for number, (old, last_step) in self._recent.items():
            unused = number in self.updated and number not in in_use and last_step < step
            if unused and old.shape == tensor.shape and np.array_equal(as_array(old), values):
                break
        else:
            site = self.sites.get(tensor) or site
            number = self.writer.write(Weight(list(tensor.shape), digest([values]), step, tensor.requires_grad, site))
        in_use.add(number)
        self.numbers.set(tensor, number)
        return number

    def replace(self, number: int, tensor: Tensor) -> None:
        self.numbers.set(tensor, number)
        self._recent[number] = tensor, self._recent[number][1]

    def note_sum(self, node: Node, result: Tensor) -> None:
        first = node.parents[0]
        while first.kind == "op" and len(first.parents) == 1:  # as in w.detach() * 0.99
            first = first.parents[0]
        if first.tensor is not None and len(node.parents) == 2 and first.tensor.shape == result.shape:
            for number, (tensor, _) in self._recent.items():
                if unwrap(tensor) is first.tensor:
                    self.successors[number] = result

    def arrays(self, tensors: list[Tensor]) -> list[NDArray[Any]]:
        """Return the present values. Views are kept, as making them would be most of a small model's cost."""
        viewed, addresses, arrays = self._views
        if _are_same(tensors, viewed) and addresses == [tensor.data_ptr() for tensor in tensors]:
            return arrays
        arrays = [as_array(tensor) for tensor in tensors]
        if all(tensor is unwrap(tensor) and not tensor.is_sparse for tensor in tensors):
            self._views = tensors, [array.ctypes.data for array in arrays], arrays  # a copy's address never matches
        return arrays


def _are_same(first: list[Tensor], second: list[Tensor]) -> bool:
    return len(first) == len(second) and all(map(operator.is_, first, second))
