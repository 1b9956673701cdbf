"""Measure the tensors that are not trained: frozen weights, buffers, other models, and copies of the weights."""

from collections import defaultdict
from collections.abc import Mapping

import torch
from torch import Tensor

from twinrun.recording.recorder.fingerprints import has_values, measure, pieces, projection
from twinrun.recording.recorder.registry import Model, ModuleRegistry
from twinrun.recording.recorder.tags import Tags
from twinrun.recording.records import COPIES, TensorGroup

_RUNNING_STATISTICS = ("running_mean", "running_var", "num_batches_tracked")  # Step.buffers has these


class Untrained:
    def __init__(self, registry: ModuleRegistry) -> None:
        self._registry = registry
        self.copies: Tags[str] = Tags()  # tensors made from weights alone, and where
        self._last: list[TensorGroup] = []

    def measure(self, trained: set[int], writes: Mapping[int, str], at_end: bool = False) -> list[TensorGroup] | None:
        """Both arguments go by a tensor's id. Return None if nothing has changed."""
        seen, found = set(trained), []
        for model in self._registry.models(keep_dead=at_end):
            if tensors := _untrained(model, trained, seen):
                found.append(group := self._measure(model.name, tensors, model.location, writes))
                group.beside_weights = _is_trained(model, trained)
        if self.copies.entries:
            by_line = defaultdict(list)
            for tensor, location in self.copies.items():
                if id(tensor) not in seen and not tensor.requires_grad:
                    by_line[location].append(tensor)
            found += [self._measure(COPIES, tensors, location, writes) for location, tensors in by_line.items()]
        if [group.fingerprint for group in found] == [group.fingerprint for group in self._last]:
            return None
        self._last = found
        return found

    def _measure(self, name: str, tensors: list[Tensor], made_at: str, writes: Mapping[int, str]) -> TensorGroup:
        sums = measure(pieces(tensors))
        location = next((writes[id(tensor)] for tensor in tensors if id(tensor) in writes), made_at)
        group = TensorGroup(name, sum(map(torch.numel, tensors)), sums.digest, sums.fingerprint, sums.squares, location)
        unchanged = next((last for last in self._last if last.fingerprint == group.fingerprint), None)
        group.projection = unchanged.projection if unchanged else projection(tensors)
        return group


def _is_trained(model: Model, trained: set[int]) -> bool:
    return any(id(tensor) in trained for _, table in model.tables for tensor in table.values())


def _untrained(model: Model, trained: set[int], seen: set[int]) -> list[Tensor]:
    """Return a model's tensors that are not yet `seen`."""
    named = {id(t): (key, t) for _, table in model.tables for key, t in table.items() if id(t) not in seen}
    seen |= named.keys()
    left_out = _RUNNING_STATISTICS if named and _is_trained(model, trained) else ()
    return [
        tensor for key, tensor in named.values() if tensor is not None and key not in left_out and has_values(tensor)
    ]
