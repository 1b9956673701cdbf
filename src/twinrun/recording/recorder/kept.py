"""Measure the tensors that are not trained: frozen weights, buffers, other models, and copies of the weights."""

from collections import defaultdict
from collections.abc import Mapping

import torch
from torch import Tensor

from twinrun.recording.recorder.census import Census, Model
from twinrun.recording.recorder.fingerprints import has_values, measure, pieces, projection
from twinrun.recording.recorder.tags import Tags
from twinrun.recording.records import COPIES, Kept

_RUNNING_STATISTICS = ("running_mean", "running_var", "num_batches_tracked")  # Step.buffers has these


class Untrained:
    def __init__(self, census: Census) -> None:
        self._census = census
        self.copies: Tags[str] = Tags()  # tensors made from weights alone, and where
        self._last: list[Kept] = []

    def measure(self, trained: set[int], writes: Mapping[int, str], at_end: bool = False) -> list[Kept] | None:
        """Both arguments go by a tensor's id. Return None if nothing has changed."""
        seen, found = set(trained), []
        for model in self._census.models(keep_dead=at_end):
            if tensors := _untrained(model, trained, seen):
                found.append(kept := self._measure(model.name, tensors, model.location, writes))
                kept.beside_weights = _is_trained(model, trained)
        if self.copies.entries:
            by_line = defaultdict(list)
            for tensor, location in self.copies.items():
                if id(tensor) not in seen and not tensor.requires_grad:
                    by_line[location].append(tensor)
            found += [self._measure(COPIES, tensors, location, writes) for location, tensors in by_line.items()]
        if [kept.fingerprint for kept in found] == [kept.fingerprint for kept in self._last]:
            return None
        self._last = found
        return found

    def _measure(self, name: str, tensors: list[Tensor], made_at: str, writes: Mapping[int, str]) -> Kept:
        sums = measure(pieces(tensors))
        location = next((writes[id(tensor)] for tensor in tensors if id(tensor) in writes), made_at)
        kept = Kept(name, sum(map(torch.numel, tensors)), sums.digest, sums.fingerprint, sums.squares, location)
        unchanged = next((last for last in self._last if last.fingerprint == kept.fingerprint), None)
        kept.projection = unchanged.projection if unchanged else projection(tensors)
        return kept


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
