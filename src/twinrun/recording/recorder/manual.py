"""An update that the script writes by hand. Nothing announces it, so it shows only in the weights afterwards."""

import torch
from torch import Tensor

from twinrun.recording.recorder.fingerprints import copy_of, dot, norm
from twinrun.recording.recorder.torch_compat import outside_transforms, unwrap
from twinrun.recording.records import Group, OptimizerConfig

_EPSILON = torch.finfo(torch.float32).eps


class ManualUpdate:
    def __init__(self, tensors: dict[int, Tensor], gradients: dict[int, Tensor]) -> None:
        self.tensors = {number: tensors[number] for number in gradients}  # functional code replaces some
        self.gradients = gradients
        self.before: dict[int, Tensor] = {}
        self.location = ""  # of the first write
        self.successors: dict[int, Tensor] = {}  # the result of `w - lr * g`, where w itself stays

    def remember(self) -> None:
        """Copy the weights and gradients, which the script is about to change."""
        self.before = self.before or {number: copy_of(tensor) for number, tensor in self.tensors.items()}
        self.gradients = {number: copy_of(gradient).to_dense() for number, gradient in self.gradients.items()}

    def note_sum(self, operand: Tensor, result: Tensor) -> None:
        for number, tensor in self.tensors.items():
            if unwrap(tensor) is operand:
                self.successors[number] = result

    def changes(self) -> dict[int, Tensor]:
        """Return those that are not zero."""
        with outside_transforms():
            changes = {n: unwrap(self.tensors[n]).detach() - old for n, old in self.before.items()}
            return {number: change for number, change in changes.items() if change.any()}

    def goes_downhill(self, changes: dict[int, Tensor]) -> bool:
        return dot(changes.values(), (self.gradients[number] for number in changes)) < 0

    def config(self, changes: dict[int, Tensor], location: str) -> OptimizerConfig:
        """A change along the gradient is plain SGD, and its length gives the learning rate."""
        gradients = [self.gradients[number] for number in changes]
        length, rounding = norm(changes.values()), _EPSILON * norm(self.before[number] for number in changes)
        rate = -dot(changes.values(), gradients) / (norm(gradients) ** 2 or 1)
        with outside_transforms():
            off_course = norm([change + rate * self.gradients[number] for number, change in changes.items()])
        is_sgd = off_course <= 1e-5 * length + rounding
        group = Group(list(changes), rate if is_sgd else None, {})
        precision = 1e-4 + rounding / (length or 1)
        return OptimizerConfig("SGD" if is_sgd else "hand-written", False, [group], location, precision=precision)
