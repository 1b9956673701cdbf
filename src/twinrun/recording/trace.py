"""A run as the recorder saw it."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from twinrun.recording.records import (
    FORMAT,
    Checkpoint,
    Ending,
    Loader,
    MetricRead,
    OptimizerConfig,
    Program,
    Seeding,
    Snapshot,
    Step,
    Unseen,
    Weight,
    Words,
    Write,
)
from twinrun.recording.tape import Tape

NamedArrays = dict[str, NDArray[Any]]
LOGS = "stdout.log", "stderr.log"
FILES = "files"  # the folder for what the script itself wrote


class StoredSnapshot(Protocol):
    def load(self) -> tuple[Snapshot, NamedArrays]: ...


@dataclass
class Trace:
    folder: Path
    command: str
    ending: Ending
    steps: list[Step]
    programs: list[Program]
    configs: list[OptimizerConfig]
    weights: list[Weight]
    loaders: list[Loader]
    reads: list[MetricRead]
    seedings: list[Seeding]
    unseen: list[Unseen]
    checkpoints: list[Checkpoint]
    sources: dict[str, str]  # the text of each line that a location names
    sketches: NDArray[np.float32]
    sample: NamedArrays  # the first rows trained on, as 'x' and 'y'
    snapshots: dict[int, StoredSnapshot]
    format: int = FORMAT
    ranks: int = 1
    words: list[Words] = field(default_factory=list)
    writes: list[Write] = field(default_factory=list)
    tapes: list[Path] = field(default_factory=list)  # the folder of each stage that left one
    # Printed numbers that a rerun showed to be timings, by their line's wording and their place in it.
    unsteady_numbers: set[tuple[str, int]] = field(default_factory=set)

    @property
    def complete(self) -> bool:
        return self.ending.status == "finished"

    def program(self, step: int) -> Program | None:
        number = self.steps[step - 1].program
        return self.programs[number] if number >= 0 else None

    def config(self, step: int) -> OptimizerConfig:
        return self.configs[self.steps[step - 1].config]

    def loader(self, step: int) -> Loader | None:
        number = self.steps[step - 1].loader
        return self.loaders[number] if number >= 0 else None

    def updated(self, step: int) -> frozenset[int]:
        """Return the numbers of the weights that a step updated."""
        return self._updated[self.steps[step - 1].config]

    @cached_property
    def ever_updated(self) -> frozenset[int]:
        return frozenset().union(*{self._updated[step.config] for step in self.steps})

    @cached_property
    def _updated(self) -> list[frozenset[int]]:
        return [frozenset(number for group in config.groups for number in group.weights) for config in self.configs]

    @cached_property
    def results(self) -> Tape:
        """Of a run that never trains: those of all its processes, one after the other."""
        tapes = [Tape.load(folder) for folder in self.tapes]
        joined = Tape()
        for tape in tapes:
            for role in ("result", "array"):
                entries = [replace(tape[position], inputs=[]) for position in tape.marked(role)]
                joined.marks[role] = joined.marked(role) + [joined.add(entry) for entry in entries]
        joined.cut_short = any(tape.cut_short for tape in tapes)
        if tapes:
            joined.moments = tapes[-1].moments
            joined.outruns_a_tape = tapes[-1].outruns_a_tape
        return joined

    def rows(self, record: Step | MetricRead) -> NDArray[np.float32]:
        """Return (rows, 3) sketches: two of each row's input, and one of its target."""
        return self.sketches[record.offset : record.offset + record.rows]

    def snapshot_steps(self) -> list[int]:
        return sorted(step for step in self.snapshots if step <= len(self.steps))

    def snapshot(self, step: int) -> tuple[Snapshot, NamedArrays] | None:
        return self.snapshots[step].load() if step in self.snapshots else None

    def adopt(self, rerun: "Trace") -> None:
        """Take over the steps that a rerun kept in full. We may not have looked into the model there."""
        self.sources |= rerun.sources
        for step in rerun.snapshot_steps():
            if step <= len(self.steps) and (program := rerun.program(step)):
                self.snapshots[step] = rerun.snapshots[step]
                self.programs += [] if program in self.programs else [program]
                self.steps[step - 1].program = self.programs.index(program)

    def without_skipped_steps(self) -> "Trace":
        counts = [0, *accumulate(not step.skipped for step in self.steps)]
        if counts[-1] == len(self.steps):
            return self
        return replace(
            self,
            steps=[step for step in self.steps if not step.skipped],
            reads=[replace(read, step=counts[min(read.step, len(self.steps))]) for read in self.reads],
            weights=[replace(weight, step=counts[weight.step - 1] + 1) for weight in self.weights],
            snapshots={},
        )

    def cut(self, steps: int | None, reason: str = "") -> "Trace":
        if steps is None or steps >= len(self.steps):
            return self
        ending = Ending("stopped", reason or f"--max-steps {steps}", steps, environment=self.ending.environment)
        return replace(
            self,
            steps=self.steps[:steps],
            ending=replace(ending, printed=self.ending.printed, is_padded=self.ending.is_padded),
        )

    def printed(self) -> str:
        """Return what the script wrote after its first update: to standard error, then to standard output."""
        logs = zip(reversed(LOGS), reversed(self.ending.printed), strict=True)
        parts = [(self.folder / name).read_bytes()[start:] for name, start in logs if (self.folder / name).exists()]
        return b"\n".join(parts).decode(errors="replace")
