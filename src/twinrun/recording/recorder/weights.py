"""Number the weights, and keep a weight's number when the script replaces its tensor."""

import math
from dataclasses import dataclass

from torch import Tensor

from twinrun.recording.recorder.fingerprints import digest, measure
from twinrun.recording.recorder.graph import shape_of
from twinrun.recording.recorder.journal import Journal
from twinrun.recording.recorder.registry import ModuleRegistry
from twinrun.recording.recorder.tags import Tags
from twinrun.recording.records import Weight

STEPS_KEPT = 64  # after which a weight that no step has used is let go, with the model that the script has dropped


@dataclass(slots=True)
class _Use:
    """Weights that a pass or an optimizer uses together."""

    tensors: dict[int, Tensor]
    step: int  # the last that did


class Weights:
    def __init__(self, journal: Journal, registry: ModuleRegistry) -> None:
        self._journal, self._registry = journal, registry
        self.locations: Tags[str] = Tags()  # where a parameter was made
        self.numbers: Tags[int] = Tags()
        self.updated: set[int] = set()
        self._uses: dict[int, _Use] = {}  # by a hash of their ids

    def enrol(self, tensors: list[Tensor], location: str) -> dict[int, Tensor]:
        """Return the tensors by number: the same dict as last time, if they are the same tensors."""
        step, key = self._journal.step + 1, hash(tuple(map(id, tensors)))
        if (use := self._uses.get(key)) is None:
            numbered = dict(zip(self._number(tensors, step, location), tensors, strict=True))
            use = self._uses[key] = _Use(numbered, step)
        use.step = step
        return use.tensors

    def recent(self, before: float = math.inf) -> dict[int, Tensor]:
        """Return the weights in use, by number; or those that were last used `before` a step."""
        uses = sorted(self._uses.values(), key=lambda use: use.step)
        latest = {number: (tensor, use.step) for use in uses for number, tensor in use.tensors.items()}
        return {number: tensor for number, (tensor, step) in latest.items() if step < before}

    def replace(self, number: int, tensor: Tensor) -> None:
        self.numbers.set(tensor, number)
        self._uses = {key: use for key, use in self._uses.items() if number not in use.tensors}

    def end_step(self) -> None:
        if (step := self._journal.step) % STEPS_KEPT == 0:
            self._uses = {key: use for key, use in self._uses.items() if use.step > step - STEPS_KEPT}

    def _number(self, tensors: list[Tensor], step: int, location: str) -> list[int]:
        """A new tensor with the values of a weight that is no longer used is that weight, reloaded."""
        in_use = {self.numbers.get(tensor) for tensor in tensors}
        if new := [tensor for tensor in tensors if self.numbers.get(tensor) is None]:
            names, shapes = self._registry.tensor_names(), set(map(shape_of, new))
            unused = {
                number: (shape_of(old), digest([old]))
                for number, old in self.recent(before=step).items()
                if number in self.updated and number not in in_use and shape_of(old) in shapes
            }
            for tensor in new:
                sums, shape = measure([tensor])(), shape_of(tensor)
                number = next((n for n, values in unused.items() if values == (shape, sums.digest)), None)
                if number is None:
                    made_at, dtype = self.locations.get(tensor) or location, str(tensor.dtype).removeprefix("torch.")
                    weight = Weight(list(shape), sums.digest, step, tensor.requires_grad, made_at)
                    weight.name, weight.fingerprint, weight.dtype = names.get(id(tensor), ""), sums.fingerprint, dtype
                    number = self._journal.write(weight)
                unused.pop(number, None)
                self.numbers.set(tensor, number)
        return [self.numbers.entries[id(tensor)][0] for tensor in tensors]
