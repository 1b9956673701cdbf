"""Add up the records of ranks that each hold a part of the weights. Digests and sums of squares simply add."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from twinrun.recording.records import MODULUS, Ending, Moments, Snapshot, Step, TensorGroup, Weight
from twinrun.recording.trace import NamedArrays, StoredSnapshot, Trace

Record = TypeVar("Record", Step, Ending)


def join_shards(ranks: list[Trace]) -> Trace:
    """Return the first rank's trace, with all that it says of the weights told of the whole model."""
    first = ranks[0]
    latest: list[list[TensorGroup]] = [[] for _ in ranks]  # each rank lists its untrained tensors only when they change

    def outside_updates(parts: Sequence[Record]) -> Record:
        edits = [part.edit for part in parts if part.edit]
        change, growth = sum(edit.change for edit in edits) % MODULUS, sum(edit.growth for edit in edits)
        for rank, part in enumerate(parts):
            latest[rank] = latest[rank] if part.untrained is None else part.untrained
        has_changed = any(part.untrained is not None for part in parts)
        return replace(
            parts[0],
            edit=replace(edits[0], change=change, growth=growth) if edits else None,
            untrained=[_group(groups) for groups in zip(*latest, strict=False)] if has_changed else None,
        )

    weights = [
        replace(parts[0], digest=sum(part.digest for part in parts) % MODULUS)
        for parts in zip(*(rank.weights for rank in ranks), strict=False)
    ]
    steps = [_update(outside_updates(parts), parts) for parts in zip(*(rank.steps for rank in ranks), strict=False)]
    digests = {n: sum(rank.ending.digests.get(n, 0) for rank in ranks) % MODULUS for n in first.ending.digests}
    kept_by_all = [step for step in first.snapshots if all(step in rank.snapshots for rank in ranks)]
    return replace(
        first,
        weights=weights,
        steps=steps,
        ending=replace(outside_updates([rank.ending for rank in ranks]), digests=digests),
        snapshots={step: _WholeSnapshot([rank.snapshots[step] for rank in ranks], weights) for step in kept_by_all},
    )


def _update(step: Step, parts: Sequence[Step]) -> Step:
    moments = [part.moments for part in parts if part.moments]
    norms = [part.gradient for part in parts if part.gradient]
    before, after, largest = zip(*norms, strict=True) if norms else ((), (), ())
    return replace(
        step,
        change=sum(part.change for part in parts) % MODULUS,
        moments=Moments(*map(sum, zip(*moments, strict=True))) if moments else None,
        gradient=(math.hypot(*before), math.hypot(*after), max(largest)) if norms else None,
        stale=any(part.stale for part in parts),
    )


def _group(parts: Sequence[TensorGroup]) -> TensorGroup:
    digest, fingerprint = sum(part.digest for part in parts), sum(part.fingerprint for part in parts)
    squares, projection = sum(part.squares for part in parts), sum(part.projection for part in parts)
    return replace(
        parts[0], digest=digest % MODULUS, fingerprint=fingerprint % MODULUS, squares=squares, projection=projection
    )


@dataclass(frozen=True)
class _WholeSnapshot:
    parts: list[StoredSnapshot]
    weights: list[Weight]

    def load(self) -> tuple[Snapshot, NamedArrays]:
        (snapshot, arrays), *others = (part.load() for part in self.parts)
        for number, weight in enumerate(self.weights):
            for name in (f"{moment}{number}" for moment in ("before", "gradient", "after")):
                if name in arrays and (cut := np.flatnonzero(np.not_equal(arrays[name].shape, weight.shape))).size:
                    shards = [arrays[name], *(own[name] for _, own in others if own[name].size)]
                    arrays[name] = np.concatenate(shards, axis=cut[0])
        return snapshot, arrays
