"""Read a trace folder."""

import json
import zlib
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import TypeAdapter

from twinrun.errors import TwinrunError
from twinrun.files import read_document, to_json, write_text
from twinrun.trace import records
from twinrun.trace.records import FORMAT, Ending, Loader, Program, Reading, Seeding, Setup, Snapshot, Step, Weight

Arrays = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class Manifest:
    """trace.json. It is written last, so a folder that has it is complete."""

    format: int
    command: str
    checksums: dict[str, int]


@dataclass
class Trace:
    folder: Path
    command: str
    ending: Ending
    steps: list[Step]
    programs: list[Program]
    setups: list[Setup]
    weights: list[Weight]
    loaders: list[Loader]
    readings: list[Reading]
    seedings: list[Seeding]
    sources: dict[str, str]
    snapshot_folders: list[Path] = field(default_factory=list)  # a rerun's may be added
    unsteady_lines: set[str] = field(default_factory=set)  # printed lines that a rerun showed to be timings

    @staticmethod
    def load(folder: Path) -> "Trace":
        manifest = read_document(folder / "trace.json", Manifest, FORMAT)
        for name, checksum in manifest.checksums.items():
            if not (folder / name).is_file() or _checksum(folder / name) != checksum:
                raise TwinrunError(f"The trace {folder} is damaged: {name} is missing or changed. Record it again.")
        try:
            events = read_events(folder)
            kinds = (Step, Program, Setup, Weight, Loader, Reading, Seeding)
            sources = {source.site: source.text for source in _parse(events, records.Source)}
            lists: list[Any] = [_parse(events, kind) for kind in kinds]
            return Trace(folder, manifest.command, _parse(events, Ending)[-1], *lists, sources, [folder])  # type: ignore[call-arg]
        except (ValueError, IndexError, OSError):
            raise TwinrunError(f"The trace {folder} is damaged: events.jsonl is unreadable. Record it again.") from None

    @property
    def complete(self) -> bool:
        return self.ending.status == "finished"

    def program(self, step: int) -> Program | None:
        number = self.steps[step - 1].program
        return self.programs[number] if number >= 0 else None

    def setup(self, step: int) -> Setup:
        return self.setups[self.steps[step - 1].setup]

    def updated(self, step: int) -> frozenset[int]:
        """Return the numbers of the weights that a step updated."""
        return self._updated[self.steps[step - 1].setup]

    @cached_property
    def ever_updated(self) -> frozenset[int]:
        return frozenset().union(*{self._updated[step.setup] for step in self.steps})

    @cached_property
    def _updated(self) -> list[frozenset[int]]:
        return [frozenset(number for group in setup.groups for number in group.weights) for setup in self.setups]

    def adopt(self, rerun: "Trace") -> None:
        """Take over the steps that an equal run kept in full. Ours may have taken a shortcut there."""
        self.snapshot_folders.append(rerun.folder)
        for step in rerun.snapshot_steps():
            if step <= len(self.steps) and (program := rerun.program(step)):
                self.programs += [] if program in self.programs else [program]
                self.steps[step - 1].program = self.programs.index(program)

    def cut(self, steps: int | None) -> "Trace":
        if steps is None or steps >= len(self.steps):
            return self
        ending = replace(self.ending, status="stopped", reason=f"--max-steps {steps}", strays=[])
        return replace(self, steps=self.steps[:steps], ending=ending)

    def loader(self, step: int) -> Loader | None:
        number = self.steps[step - 1].loader
        return self.loaders[number] if number >= 0 else None

    def rows(self, record: Step | Reading) -> NDArray[np.float32]:
        """Return (rows, 3) sketches: two of each row's input, and one of its target."""
        return self._sketches[record.offset : record.offset + record.rows]

    @cached_property
    def _sketches(self) -> NDArray[np.float32]:
        sketches = np.fromfile(self.folder / "rows.f32", np.float32).reshape(-1, 3)
        return np.nan_to_num(sketches, posinf=0, neginf=0)

    @cached_property
    def sample(self) -> Arrays:
        """The first rows trained on, as 'x' and 'y'."""
        return _load_arrays(self.folder / "sample.npz") if (self.folder / "sample.npz").exists() else {}

    def snapshot_steps(self) -> list[int]:
        steps = {int(path.stem[5:]) for folder in self.snapshot_folders for path in folder.glob("step-*.json")}
        return sorted(step for step in steps if step <= len(self.steps))

    def snapshot(self, step: int) -> tuple[Snapshot, Arrays] | None:
        for folder in self.snapshot_folders:
            if (path := folder / f"step-{step}.json").exists():
                snapshot = TypeAdapter(Snapshot).validate_python(json.loads(path.read_text()))
                return snapshot, _load_arrays(path.with_suffix(".npz"))
        return None

    def printed(self) -> list[str]:
        """Return the lines that the script wrote after its first update: standard error's, then standard output's."""
        lines = []
        for name, start in zip(("stderr.log", "stdout.log"), reversed(self.ending.printed), strict=True):
            if (self.folder / name).exists():
                lines += (self.folder / name).read_bytes()[start:].decode(errors="replace").split("\n")
        return lines


def read_events(folder: Path, only: str = "") -> dict[str, list[Any]]:
    events: dict[str, list[Any]] = {}
    with (folder / "events.jsonl").open() as file:
        for line in file:
            if line.startswith(only, 2):
                for kind, fields in json.loads(line).items():
                    events.setdefault(kind, []).append(fields)
    return events


def seal(folder: Path, command: str) -> None:
    # Not the logs: .gitignore files often drop them from a committed trace.
    files = [path for path in sorted(folder.iterdir()) if path.suffix in (".jsonl", ".json", ".f32", ".npz")]
    write_text(folder / "trace.json", to_json(Manifest(FORMAT, command, {f.name: _checksum(f) for f in files})))


def _parse(events: dict[str, list[Any]], kind: Any) -> list[Any]:
    return TypeAdapter(list[kind]).validate_python(events.get(kind.__name__, []))


def _checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(2**20):
            checksum = zlib.crc32(block, checksum)
    return checksum


def _load_arrays(path: Path) -> Arrays:
    with np.load(path, allow_pickle=False) as archive:
        return dict(archive)
