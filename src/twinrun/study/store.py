"""A study's folder. Each finished block of seeds is a file, so that shards and interruptions lose nothing."""

import uuid
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from twinrun.errors import TwinrunError
from twinrun.files import atomic, read_document, to_json, write_text
from twinrun.study.plan import FORMAT, Plan

SEEDS_WITH_CURVES = 1000  # enough for smooth bands; curves of all seeds would be most of a large study's size
BY_ARM_AND_SEED = ("final", "best", "test", "updates")


@dataclass(frozen=True)
class Scores:
    """NaN stands for a failed run."""

    seeds: NDArray[np.int64]
    final: NDArray[np.float64]  # (arms, seeds)
    best: NDArray[np.float64]
    test: NDArray[np.float64]  # NaN also where there are no test rows
    updates: NDArray[np.int64]
    curves: list[NDArray[np.float32]]  # per arm: (seeds, epochs), for the first seeds only

    @staticmethod
    def join(parts: list["Scores"]) -> "Scores":
        seeds = np.concatenate([part.seeds for part in parts])
        _, order = np.unique(seeds, return_index=True)
        columns = {name: np.hstack([getattr(part, name) for part in parts])[:, order] for name in BY_ARM_AND_SEED}
        by_arm = zip(*(part.curves for part in sorted(parts, key=lambda part: int(part.seeds[0]))), strict=True)
        return Scores(seeds[order], curves=list(map(stack_curves, by_arm)), **columns)


def stack_curves(blocks: Any) -> NDArray[np.float32]:
    """Stack (seeds, epochs) arrays. Runs may stop after different numbers of epochs."""
    epochs = max(block.shape[1] for block in blocks)
    padded = [np.pad(block, ((0, 0), (0, epochs - block.shape[1])), constant_values=np.nan) for block in blocks]
    with np.errstate(over="ignore"):
        return np.concatenate(padded).astype(np.float32)


@dataclass(frozen=True)
class StudyFolder:
    path: Path

    @property
    def holds_study(self) -> bool:
        return (self.path / "study.json").exists()

    @property
    def began_with_lightning(self) -> bool:
        """Such a study goes on with it, even where a faster engine has since learnt its settings."""
        return self.holds_study and any((self.path / "parts").glob("*.npz")) and self.read_plan().engine == "lightning"

    def read_plan(self) -> Plan:
        return read_document(self.path / "study.json", Plan, FORMAT)

    def write_plan(self, plan: Plan) -> None:
        write_text(self.path / "study.json", to_json(plan))

    def save(self, scores: Scores) -> None:
        # A shard that was given up for lost may still write the same seeds as its replacement.
        path = self.path / "parts" / f"{scores.seeds[0]}-{uuid.uuid4().hex[:8]}.npz"
        arrays: dict[str, Any] = {f"curves{arm}": curves for arm, curves in enumerate(scores.curves)}
        arrays |= {name: getattr(scores, name) for name in ("seeds", *BY_ARM_AND_SEED)}
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic(path) as draft, draft.open("wb") as file:
            np.savez(file, **arrays)

    def load(self, seeds: range) -> Scores | None:
        parts = [part for path in sorted((self.path / "parts").glob("*.npz")) if (part := _load_part(path, seeds))]
        return Scores.join(parts) if parts else None

    def missing(self, seeds: range) -> list[int]:
        done = self.load(seeds)
        return list(seeds) if done is None else np.setdiff1d(seeds, done.seeds).tolist()


def _load_part(path: Path, seeds: range) -> Scores | None:
    try:
        with np.load(path, allow_pickle=False) as part:
            wanted = (part["seeds"] >= seeds.start) & (part["seeds"] < seeds.stop)
            stored = {"test": np.full_like(part["final"], np.nan), **part}  # twinrun 0.1 had no test rows
            columns = {name: stored[name][:, wanted] for name in BY_ARM_AND_SEED}
            curves = [stored[f"curves{arm}"][: wanted.sum()] for arm in range(len(stored["final"]))]
            return Scores(part["seeds"][wanted], curves=curves, **columns) if wanted.any() else None
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
        raise TwinrunError(f"{path} is damaged. Delete it and continue the study: its seeds will run again.") from None
