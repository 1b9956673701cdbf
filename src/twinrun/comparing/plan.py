"""What a study is to run: its arms and seeds. A study folder keeps it as study.json."""

from dataclasses import dataclass, replace
from typing import Annotated, Literal

from pydantic import BeforeValidator

from twinrun.common.redaction import HIDDEN
from twinrun.comparing.migration import same_input
from twinrun.settings import StoredSettings

FORMAT = 2
Engine = Literal["kernel", "batched", "lightning", "scripts"]
Score = Literal["final", "best", "test"]


@dataclass(frozen=True)
class Arm:
    name: str
    settings: StoredSettings | None = None  # or
    command: str | None = None  # without its secrets
    keys: tuple[str, ...] = ()  # in an attribution: the differing settings for which this arm stands
    stopped: bool = False  # in an attribution: B, at A's number of updates
    # Whether it runs on other files than the working tree's, so that `command` is not enough to run it again.
    relocated: Annotated[bool, BeforeValidator(bool)] = False  # 0.3 stored the command in its scratch copy


@dataclass(frozen=True)
class Plan:
    arms: tuple[Arm, ...]  # the baseline first
    first_seed: int
    seed_count: int
    engine: Engine
    metric: str  # for scripts: a regular expression, or "" for the recorded evaluation loss
    higher_is_better: bool = False
    score: Score = "final"
    margin: float | None = None
    digests: tuple[str, ...] = ()  # of each arm's table or script, so that a continued study notices a change
    directory: str = ""  # where scripts run
    one_at_a_time: bool = False  # a script has several ranks, whose port two runs would share
    attribution: bool = False
    notes: tuple[str, ...] = ()
    format: int = FORMAT
    on_gpu: bool = False  # a script trains on one, so each machine runs one seed at a time
    python: str | None = None  # as --python gave it

    @property
    def seeds(self) -> range:
        return range(self.first_seed, self.first_seed + self.seed_count)

    @property
    def is_resumable(self) -> bool:
        """Whether the plan alone says what to run."""
        return not any(arm.relocated or HIDDEN in (arm.command or "") for arm in self.arms)

    def continues(self, earlier: "Plan") -> bool:
        """Whether the scores stored for `earlier` hold for this plan too."""
        free = ("seed_count", "score", "margin", "notes", "one_at_a_time", "on_gpu", "digests", "format")
        aligned = replace(earlier, **{name: getattr(self, name) for name in free})
        return aligned == self and all(map(same_input, earlier.digests, self.digests))
