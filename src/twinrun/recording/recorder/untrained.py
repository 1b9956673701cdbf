"""Measure the tensors that are not trained: frozen weights, buffers, other models, and copies of the weights."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from twinrun.recording.recorder.fingerprints import Sums, has_values, is_dense, is_plain, measure, projection
from twinrun.recording.recorder.graph import address
from twinrun.recording.recorder.registry import Model, ModuleRegistry
from twinrun.recording.recorder.tags import Tags
from twinrun.recording.recorder.torch_compat import version_of
from twinrun.recording.recorder.transfers import Later
from twinrun.recording.records import COPIES, TensorGroup

_RUNNING_STATISTICS = ("running_mean", "running_var", "num_batches_tracked")  # Step.buffers has these


@dataclass
class _Known:
    """What was last found of some tensors."""

    versions: list[tuple[int, int]]
    sums: Later[Sums]
    projection: Later[float]


class Untrained:
    """On an accelerator, tensors are measured again only after a write that torch has counted, or for a look.

    A write through `.data` is not counted. Tensors that are once found to have changed that way are always measured.
    """

    def __init__(self, registry: ModuleRegistry) -> None:
        self._registry = registry
        self.copies: Tags[str] = Tags()  # tensors made from weights alone, and where
        self._known: dict[tuple[int, ...], _Known] = {}  # by the tensors' ids
        self._uncounted: set[tuple[int, ...]] = set()
        self._last: list[int] = []

    def measure(
        self, trained: set[int], writes: Mapping[int, str], looking: bool, at_end: bool = False
    ) -> Later[list[TensorGroup] | None]:
        """The first two arguments go by a tensor's id. The result is None if nothing has changed."""
        seen, groups = set(trained), []
        for model in self._registry.models(keep_dead=at_end):
            if tensors := _untrained(model, trained, seen):
                groups.append((model.name, model.location, tensors, _is_trained(model, trained)))
        if self.copies.entries:
            by_line = defaultdict(list)
            for tensor, location in self.copies.items():
                if id(tensor) not in seen and not tensor.requires_grad:
                    by_line[location].append(tensor)
            groups += [(COPIES, location, tensors, False) for location, tensors in by_line.items()]
        before, self._known = self._known, {}
        found = [self._measure(*group, writes, before, looking or at_end) for group in groups]

        def if_changed() -> list[TensorGroup] | None:
            now = [group() for group in found]
            last, self._last = self._last, [group.fingerprint for group in now]
            return None if last == self._last else now

        return if_changed

    def floating(self, trained: set[int]) -> list[Tensor]:
        """Return all those of a floating type, with the running statistics."""
        in_models = [
            tensor for model in self._registry.models() for _, table in model.tables for tensor in table.values()
        ]
        copies = [tensor for tensor, _ in self.copies.items() if not tensor.requires_grad]
        distinct = {
            id(tensor): tensor for tensor in in_models + copies if tensor is not None and id(tensor) not in trained
        }
        return [t for t in distinct.values() if t.is_floating_point() and is_dense(t) and is_plain(t) and has_values(t)]

    def _measure(
        self,
        name: str,
        made_at: str,
        tensors: list[Tensor],
        beside_weights: bool,
        writes: Mapping[int, str],
        before: Mapping[tuple[int, ...], _Known],
        looking: bool,
    ) -> Later[TensorGroup]:
        key, size = tuple(map(id, tensors)), sum(map(torch.numel, tensors))
        written = [writes[identity] for identity in key if identity in writes]
        versions = [] if any(tensor.is_cpu for tensor in tensors) else [(address(t), version_of(t)) for t in tensors]
        last = before.get(key)
        seems_same = last is not None and bool(versions) and last.versions == versions and not written
        if last and seems_same and not looking and key not in self._uncounted:
            known = last
        else:
            sums = measure(tensors)
            is_same = last and not versions and last.sums().fingerprint == sums().fingerprint
            known = _Known(versions, sums, last.projection if last and is_same else projection(tensors))
        self._known[key] = known

        def group() -> TensorGroup:
            digest, fingerprint, squares, *_ = known.sums()
            if last and seems_same and last.sums().fingerprint != fingerprint:
                self._uncounted.add(key)
            location = written[0] if written else made_at
            return TensorGroup(name, size, digest, fingerprint, squares, location, beside_weights, known.projection())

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
