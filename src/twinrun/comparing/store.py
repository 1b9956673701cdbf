"""A study's folder. Each finished block of seeds is a file, so that shards and interruptions lose nothing."""

import uuid
import zipfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from twinrun.common.files import atomic, from_json, read_document, require_empty
from twinrun.comparing.migration import upgraded_part
from twinrun.comparing.plan import FORMAT, Plan
from twinrun.comparing.resuming import ResumableFolder
from twinrun.errors import TwinrunError

SEEDS_WITH_CURVES = 1000  # enough for smooth bands; curves of all seeds would be most of a large study's size
BY_ARM_AND_SEED = ("final", "best", "test", "updates")


@dataclass(frozen=True)
class Scores:
    """The scores of some seeds in every arm. NaN stands for a failed run."""

    seeds: NDArray[np.int64]
    final: NDArray[np.float64]  # (arms, seeds)
    best: NDArray[np.float64]
    test: NDArray[np.float64]  # NaN also where there are no test rows
    updates: NDArray[np.int64]
    curves: list[NDArray[np.float32]]  # per arm: (seeds, epochs), for the first seeds only

    def within(self, seeds: range) -> "Scores | None":
        wanted = (self.seeds >= seeds.start) & (self.seeds < seeds.stop)
        columns = {name: getattr(self, name)[:, wanted] for name in BY_ARM_AND_SEED}
        curves = [own[: wanted.sum()] for own in self.curves]
        return Scores(self.seeds[wanted], curves=curves, **columns) if wanted.any() else None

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


class StudyFolder(ResumableFolder[Plan]):
    command, noun, unit = "compare", "study", "seeds"

    def begin(self, plan: Plan) -> Plan:
        require_empty(self.path)
        self.write_plan(plan)
        return plan

    def continued(self, plan: Plan) -> Plan | None:
        if self._parts():  # without scores there is nothing to lose, and the new plan replaces the stored one
            if not plan.continues(earlier := self.read_plan()):
                return None
            plan = replace(plan, notes=earlier.notes, one_at_a_time=earlier.one_at_a_time, on_gpu=earlier.on_gpu)
        self.write_plan(plan)
        return plan

    @property
    def began_with_lightning(self) -> bool:
        """Such a study goes on with Lightning, even if a later version's faster engine could run its settings."""
        return self.plan_file.exists() and bool(self._parts()) and self.read_plan().engine == "lightning"

    def read_plan(self) -> Plan:
        """Return the plan, after checking that the stored scores were made under it."""
        plan = read_document(self.plan_file, Plan, FORMAT)
        agrees = len(plan.arms) == len(plan.digests) and len(plan.seeds) > 0
        for origin, part in self.origins().items():
            if origin:
                agrees &= (earlier := from_json(origin, Plan)) is not None and plan.continues(earlier)
            else:  # only its shape can be checked
                agrees &= len(part.final) == len(plan.arms) and int(part.seeds[0]) >= plan.first_seed
        if not agrees:
            raise TwinrunError(
                f"{self.plan_file} was edited, or is another study's: it does not fit the rest of its folder. "
                "Restore it from a copy, or start a new study."
            )
        return plan

    def origins(self) -> dict[str, Scores]:
        """Return each distinct `origin` among the stored parts, with one part that has it."""
        return dict(map(_read_part, self._parts()))

    def save(self, scores: Scores, origin: str | None = None) -> None:
        """Store a block as a part. `origin` says what it was made from; by default it is the text of study.json."""
        # A shard that was given up for lost may still write the same seeds as its replacement.
        path = self.path / "parts" / f"{scores.seeds[0]}-{uuid.uuid4().hex[:8]}.npz"
        arrays: dict[str, Any] = {f"curves{arm}": curves for arm, curves in enumerate(scores.curves)}
        arrays |= {name: getattr(scores, name) for name in ("seeds", *BY_ARM_AND_SEED)}
        arrays["origin"] = np.bytes_(origin.encode() if origin else self.plan_file.read_bytes())
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic(path) as draft, draft.open("wb") as file:
            np.savez(file, **arrays)

    def load(self, seeds: range) -> Scores | None:
        parts = [part for path in self._parts() if (part := _read_part(path)[1].within(seeds))]
        return Scores.join(parts) if parts else None

    def missing(self, seeds: range) -> list[int]:
        done = self.load(seeds)
        return list(seeds) if done is None else np.setdiff1d(seeds, done.seeds).tolist()

    def _parts(self) -> list[Path]:
        return sorted((self.path / "parts").glob("*.npz"))


def _read_part(path: Path) -> tuple[str, Scores]:
    try:
        with np.load(path, allow_pickle=False) as part:
            stored = upgraded_part(part)
        columns = {name: stored[name] for name in BY_ARM_AND_SEED}
        curves = [stored[f"curves{arm}"] for arm in range(len(stored["final"]))]
        return stored["origin"].item().decode(), Scores(stored["seeds"], curves=curves, **columns)
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
        raise TwinrunError(f"{path} is damaged. Delete it and continue: its seeds will run again.") from None
