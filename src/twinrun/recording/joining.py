"""Make one trace of several: of the ranks of a job, and of stages that follow each other."""

from dataclasses import dataclass, replace

import numpy as np

from twinrun.recording.records import MODULUS, Snapshot, Step
from twinrun.recording.shards import join_shards
from twinrun.recording.trace import NamedArrays, StoredSnapshot, Trace


def join_ranks(ranks: list[Trace]) -> Trace:
    """A step is one update of all ranks, on all their rows. The rest is told by the first rank."""
    if len(ranks) == 1:
        return ranks[0]
    first = ranks[0]
    if stopped := next((rank for rank in ranks if not rank.complete), None):
        first = first.cut(min(len(rank.steps) for rank in ranks), stopped.ending.reason)
    if first.ending.sharded:
        first = join_shards([first, *ranks[1:]])
    steps, blocks, offset = [], [first.sketches], len(first.sketches)
    for index, step in enumerate(first.steps):
        parts = [(rank, rank.steps[index]) for rank in ranks if index < len(rank.steps)]
        blocks.append(rows := _interleaved([rank.rows(part) for rank, part in parts]))
        losses = [part.loss for _, part in parts if part.loss is not None]
        out_of_sync = not first.ending.sharded and any(part.fingerprint != step.fingerprint for _, part in parts)
        steps.append(
            replace(
                step,
                rows=len(rows),
                offset=offset,
                loss=sum(losses) / len(losses) if losses else None,
                discarded=sum(part.discarded for _, part in parts),
                out_of_sync=out_of_sync,
                change=sum(part.change for _, part in parts) % MODULUS if out_of_sync else step.change,
            )
        )
        offset += len(rows)
    shared = [name for name in first.sample if len({np.shape(r.sample.get(name, ()))[1:] for r in ranks}) == 1]
    return replace(
        first,
        steps=steps,
        sketches=np.concatenate(blocks),
        sample={name: _interleaved([rank.sample[name] for rank in ranks]) for name in shared},
        loaders=[replace(loader, rows=loader.rows and loader.rows * len(ranks)) for loader in first.loaders],
        unseen=[unseen for rank in ranks for unseen in rank.unseen],
        ranks=len(ranks),
    )


def _interleaved(parts: list[np.ndarray]) -> np.ndarray:
    """Take a row from each in turn, which undoes what a DistributedSampler does."""
    turns = np.concatenate([np.arange(len(part)) for part in parts])
    return np.concatenate(parts)[np.argsort(turns, kind="stable")]


def join_stages(first: Trace, second: Trace, continued: dict[int, int] | None = None) -> Trace:
    """Return the run in which `second` follows `first`.

    `continued` maps the second's weights to the first's. By default a weight continues the one whose values it has.
    """
    done, weights = len(first.steps), list(first.weights)
    numbers = dict(_by_last_values(first, second) if continued is None else continued)
    for number, weight in enumerate(second.weights):
        if number not in numbers:
            numbers[number] = len(weights)
            weights.append(replace(weight, step=weight.step + done))
    configs = [
        replace(config, groups=[replace(group, weights=[numbers[n] for n in group.weights]) for group in config.groups])
        for config in second.configs
    ]

    def shifted(number: int, step: Step) -> Step:
        seasoned = any(numbers[weight] in first.ever_updated for weight in second.updated(number))
        return replace(
            step,
            program=step.program + len(first.programs) if step.program >= 0 else -1,
            loader=step.loader + len(first.loaders) if step.loader >= 0 else -1,
            config=step.config + len(first.configs),
            offset=step.offset + len(first.sketches),
            restarted=step.restarted or (step.stateless and seasoned),
        )

    ending = replace(
        second.ending,
        steps=done + len(second.steps),
        printed=first.ending.printed,
        digests={numbers[number]: digest for number, digest in second.ending.digests.items()},
    )
    reads = [replace(r, step=r.step + done, offset=r.offset + len(first.sketches)) for r in second.reads]
    snapshots = {step + done: _Renumbered(stored, done, numbers) for step, stored in second.snapshots.items()}
    return replace(
        first,
        ending=ending,
        steps=first.steps + [shifted(number, step) for number, step in enumerate(second.steps, start=1)],
        programs=first.programs + second.programs,
        configs=first.configs + configs,
        weights=weights,
        loaders=first.loaders + second.loaders,
        reads=[read for read in first.reads if read.step <= done] + reads,
        seedings=first.seedings + second.seedings,
        unseen=first.unseen + [replace(unseen, step=unseen.step + done) for unseen in second.unseen],
        sources=first.sources | second.sources,
        sketches=np.concatenate([first.sketches, second.sketches]),
        snapshots={**{step: first.snapshots[step] for step in first.snapshot_steps()}, **snapshots},
        ranks=max(first.ranks, second.ranks),
        tapes=first.tapes + second.tapes,
    )


def _by_last_values(first: Trace, second: Trace) -> dict[int, int]:
    free, numbers = dict(first.ending.digests), {}
    for number, weight in enumerate(second.weights):
        alike = (n for n, digest in free.items() if digest == weight.digest and first.weights[n].shape == weight.shape)
        if (earlier := next(alike, None)) is not None:
            numbers[number] = earlier
            del free[earlier]
    return numbers


@dataclass(frozen=True)
class _Renumbered:
    stored: StoredSnapshot
    steps_before: int
    numbers: dict[int, int]

    def load(self) -> tuple[Snapshot, NamedArrays]:
        snapshot, arrays = self.stored.load()
        values = [replace(v, weight=self.numbers[v.weight]) if v.kind == "weight" else v for v in snapshot.values]
        renamed = {name: array for name, array in arrays.items() if name.startswith("value")}
        for old, new in self.numbers.items():
            parts = [part for part in ("before", "gradient", "after") if f"{part}{old}" in arrays]
            renamed |= {f"{part}{new}": arrays[f"{part}{old}"] for part in parts}
        return replace(snapshot, step=snapshot.step + self.steps_before, values=values), renamed
