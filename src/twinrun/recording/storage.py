"""Seal a trace folder, and read one.

The first process that trained has its files at the top. Other ranks and later stages have a folder each.
"""

import json
import shutil
import zlib
from dataclasses import dataclass, field
from functools import cache, reduce
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from twinrun.common.files import atomic, read_document, to_json, write_text
from twinrun.errors import TwinrunError
from twinrun.recording import migration, records
from twinrun.recording.joining import join_ranks, join_stages
from twinrun.recording.records import FORMAT, Snapshot
from twinrun.recording.trace import LOGS, NamedArrays, Trace

_SUFFIXES = (".jsonl", ".json", ".f32", ".npz", ".bin", ".log")


@dataclass(frozen=True)
class Manifest:
    """trace.json. It is written last, so a folder that has it is complete."""

    format: int
    command: str
    checksums: dict[str, int]
    stages: list[list[str]] = field(default_factory=lambda: [["."]])  # each rank's folder


@dataclass(frozen=True)
class _SnapshotFile:
    path: Path
    format: int

    def load(self) -> tuple[Snapshot, NamedArrays]:
        fields = migration.snapshot(json.loads(self.path.read_text()), self.format)
        return _adapter(Snapshot).validate_python(fields), _load_arrays(self.path.with_suffix(".npz"))


def is_trace(folder: Path) -> bool:
    return (folder / "trace.json").exists() or (folder / "events.jsonl").exists()


def seal(folder: Path, command: str, stages: list[list[Path]]) -> None:
    names = [[f"stage-{stage}-rank-{rank}" for rank in range(len(paths))] for stage, paths in enumerate(stages)]
    names[0][0] = "."
    for paths, places in zip(stages, names, strict=True):
        for path, place in zip(paths, places, strict=True):
            (path / "process.json").unlink()
            (folder / place).mkdir(exist_ok=True)
            for file in path.iterdir():
                file.rename(folder / place / file.name)
    for path in folder.glob("process-*"):
        shutil.rmtree(path, ignore_errors=True)
    for name in LOGS:
        with atomic(folder / name) as draft:  # a process that is still dying goes on writing to the old file
            shutil.copyfile(folder / name, draft)
    # A scratch folder lies here too, if this is the output folder of `twinrun record`.
    own = [file for place in {place for places in names for place in places} for file in (folder / place).iterdir()]
    files = [path for path in sorted(own) if path.suffix in _SUFFIXES]
    checksums = {path.relative_to(folder).as_posix(): _checksum(path) for path in files}
    write_text(folder / "trace.json", to_json(Manifest(FORMAT, command, checksums, names)))


def load(folder: Path) -> Trace:
    manifest = read_document(folder / "trace.json", Manifest, FORMAT)
    for name in sorted(_to_check(folder, manifest)):
        if not (folder / name).is_file() or _checksum(folder / name) != manifest.checksums.get(name):
            raise TwinrunError(f"The trace {folder} is damaged: {name} is missing or changed. Record it again.")
    try:
        stages = [join_ranks([_load_process(folder / name, manifest) for name in names]) for names in manifest.stages]
        return reduce(join_stages, stages)
    except (ValueError, LookupError, TypeError, OSError):
        raise TwinrunError(f"The trace {folder} is damaged: events.jsonl is unreadable. Record it again.") from None


def _to_check(folder: Path, manifest: Manifest) -> set[str]:
    """Whatever is listed, and whatever would be read. A log may be absent, as .gitignore files often drop them."""
    patterns = ("events.jsonl", "rows.f32", "sample.npz", "checkpoints.bin", "step-*", "tape.*")
    places = [folder / name for names in manifest.stages for name in names]
    found = {
        path.relative_to(folder).as_posix() for pattern in patterns for place in places for path in place.glob(pattern)
    }
    return found | {name for name in manifest.checksums if name not in LOGS or (folder / name).exists()}


def _load_process(folder: Path, manifest: Manifest) -> Trace:
    events: dict[str, list[Any]] = {}
    with (folder / "events.jsonl").open() as file:
        for line in file:
            for kind, fields in migration.event(json.loads(line), manifest.format).items():
                events.setdefault(kind, []).append(fields)

    def parse(kind: Any) -> list[Any]:
        return list(_adapter(list[kind]).validate_python(events.pop(kind.__name__, [])))

    steps = parse(records.Step)
    # A rank that a limit found waiting for another has no Ending.
    endings = parse(records.Ending) or [records.Ending("stopped", "a limit", len(steps))]
    sketches = np.fromfile(folder / "rows.f32", np.float32).reshape(-1, 3)
    return Trace(
        folder,
        manifest.command,
        endings[-1],
        steps,
        programs=parse(records.Program),
        configs=parse(records.OptimizerConfig),
        weights=parse(records.Weight),
        loaders=parse(records.Loader),
        reads=parse(records.MetricRead),
        seedings=parse(records.Seeding),
        unseen=parse(records.Unseen),
        checkpoints=parse(records.Checkpoint),
        sources={line.location: line.text for line in parse(records.SourceLine)},
        sketches=np.nan_to_num(sketches, posinf=0, neginf=0),
        sample=_load_arrays(folder / "sample.npz") if (folder / "sample.npz").exists() else {},
        snapshots={int(path.stem[5:]): _SnapshotFile(path, manifest.format) for path in folder.glob("step-*.json")},
        format=manifest.format,
        words=parse(records.Words),
        writes=parse(records.Write),
        tapes=[folder] * endings[-1].has_tape,
    )


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def _checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(2**20):
            checksum = zlib.crc32(block, checksum)
    return checksum


def _load_arrays(path: Path) -> NamedArrays:
    with np.load(path, allow_pickle=False) as archive:
        return dict(archive)
