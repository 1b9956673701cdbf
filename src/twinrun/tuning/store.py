"""A search's folder. search.json says what was tried, and each trial keeps its scores as a study does."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated

from pydantic import Field

from twinrun.common.files import from_json, read_document, require_empty
from twinrun.comparing.plan import Engine
from twinrun.comparing.resuming import ResumableFolder
from twinrun.comparing.store import StudyFolder
from twinrun.errors import TwinrunError
from twinrun.settings import Settings, StoredSettings
from twinrun.training.config.app import App
from twinrun.training.config.overrides import key_of
from twinrun.training.ensemble import Members, read_members
from twinrun.training.folder import RunFolder
from twinrun.training.migration import keeping_rules
from twinrun.tuning.space import Point, Space

FORMAT = 3
FINAL_BLOCKS = 2
START = -1  # the starting settings' place among the trials' numbers


def block_size(engine: Engine) -> int:
    """The number of seeds in a round. It fills the kernel's lanes, and is the same on every machine."""
    return 3 if engine == "lightning" else 16


@dataclass(frozen=True)
class Origin:
    """All that a trial's scores and weights depend on. Each of its files keeps a copy."""

    settings: StoredSettings
    digest: str
    engine: Engine


@dataclass
class Search:
    """The content of search.json."""

    overrides: list[str]
    config_dir: str | None
    config_name: str | None
    start: StoredSettings
    digest: str  # of the table
    engine: Engine
    seconds: float | None  # the limit is one of these two
    trials: int | None
    epochs: int | None = None  # the starting settings', if they were cut to fit the time
    points: list[Point] = field(default_factory=list)  # by trial
    rounds: list[list[int]] = field(default_factory=list)  # each one's trials; once it is over, those that ran
    spent: float = 0.0  # seconds
    finished: bool = False
    final_blocks: Annotated[int, Field(ge=1, le=FINAL_BLOCKS)] = FINAL_BLOCKS  # the second is left out if time is short
    format: int = FORMAT

    @property
    def block(self) -> int:
        return block_size(self.engine)

    @property
    def refits(self) -> bool:
        """Whether the splits roll forward in time, and the model learns from all rows. Format 1 had a single split."""
        return bool(self.start.data.order_by) and self.format > 1

    @property
    def may_keep_start(self) -> bool:
        """Whether the starting settings are saved if the winner does worse. Up to format 2, the winner always was."""
        return self.format > 2

    @property
    def fresh_seeds(self) -> range:
        return range(self.final_seeds[0].start, self.final_seeds[-1].stop)

    @property
    def final_seeds(self) -> list[range]:
        """The blocks that make the ensemble and the verdict. No round uses them."""
        return [self._seeds(block) for block in range(self.final_blocks)]

    def space(self, app: App) -> Space:
        """Return the space that this search goes on in. It lacks any default axes that are newer than its format."""
        newer = ("data.frequencies", "model.scale_inputs") if self.format == 1 else ()
        overrides = keeping_rules(self.overrides, self.start)
        return Space(app, overrides, self.epochs, self.start.data.path, without=newer)

    def round_seeds(self, number: int) -> range:
        return self._seeds(FINAL_BLOCKS + number)

    def origin(self, settings: Settings) -> Origin:
        """The table is known by its digest and not by its path, as its file may move with the folder."""
        return Origin(settings.changed({"data.path": settings.data.path and "table"}), self.digest, self.engine)

    def with_limit(self, seconds: float | None, trials: int | None) -> "Search":
        """A new limit counts from the search's beginning, and reopens a finished search."""
        if (seconds, trials) in ((None, None), (self.seconds, self.trials)):
            return self
        return replace(self, seconds=seconds, trials=trials, finished=False, final_blocks=FINAL_BLOCKS)

    def _seeds(self, block: int) -> range:
        first = self.start.seed % 2**31 + block * self.block  # leaves room below the largest seed
        return range(first, first + self.block)


class SearchFolder(ResumableFolder[Search]):
    command, noun, unit = "tune", "search", "trials"

    def begin(self, plan: Search) -> Search:
        require_empty(self.path)
        plan.start = RunFolder(self.path).keep_frame(plan.start)
        self.write_plan(plan)
        return plan

    def continued(self, plan: Search) -> Search | None:
        if _identity(earlier := self.read_plan()) != _identity(plan):
            return None
        earlier.start = earlier.start.changed({"data.path": RunFolder(self.path).with_own_frame(plan.start).data.path})
        return earlier.with_limit(plan.seconds, plan.trials)

    def read_plan(self) -> Search:
        return read_document(self.plan_file, Search, FORMAT)

    def trial(self, number: int) -> StudyFolder:
        return StudyFolder(self.path / "trials" / ("start" if number == START else str(number)))

    def weights(self, number: int, seeds: range, refit: bool = False) -> Path:
        return self.trial(number).path / f"{seeds.start}{'-refit' * refit}.ckpt"

    def members(self, number: int, blocks: Sequence[range], refit: bool = False) -> Members:
        files = (self.weights(number, seeds, refit) for seeds in blocks)
        return {seed: own for file in files for seed, own in read_members(file)[0].items()}

    def check(self, search: Search, space: Space) -> None:
        """Refuse a search that is not the one under which the stored trials ran."""
        numbers = {number for trials in search.rounds for number in trials}
        agrees = numbers <= set(range(len(search.points))) and all(p.keys() == space.axes.keys() for p in search.points)
        agrees &= bool(search.rounds[0]) if search.rounds else not (search.finished or search.points)
        settings = {START: search.start, **dict(enumerate(map(space.settings, search.points)))} if agrees else {}
        expected = {self.trial(number).path: search.origin(own) for number, own in settings.items()}
        for path in self.path.glob("trials/*/"):
            origins = {*StudyFolder(path).origins(), *(read_members(file)[1] for file in path.glob("*.ckpt"))}
            agrees &= all(path in expected and from_json(text, Origin) == expected[path] for text in origins)
        if not agrees:
            raise TwinrunError(
                f"{self.plan_file} does not fit the trials beside it: it was edited, or they are another "
                "search's, or the configs have changed. Restore it from a copy, or start a new search."
            )


def _identity(search: Search) -> tuple[object, ...]:
    """Return what makes two searches the same one. The table's path may differ, and so may epochs cut for time."""
    start = search.start.flat()
    free = ("data.path", "trainer.max_epochs", "scheduler.T_max")
    overrides = [text for text in search.overrides if key_of(text) != "data.path"]
    return search.digest, search.engine, overrides, {key: start[key] for key in start if key not in free}
