"""What blame finds: the content of blame.json."""

from dataclasses import dataclass, field
from typing import Literal

from twinrun.checkout.edits import ChangeKind
from twinrun.comparing.statistics import Comparison, Scale

FORMAT = 1
# alone: it alters training by itself. together: only beside another culprit.
# inseparable: B does not run with it but without the other culprits, so no trial can show which of them acts.
Role = Literal["alone", "together", "inseparable"]
Verdict = Literal["harmless", "found", "unseeded", "outside"]


@dataclass(frozen=True)
class Culprit:
    kind: ChangeKind
    where: str  # B's file and line, or the name of the argument or variable
    a: str | None
    b: str | None
    commit: str | None
    causes: list[str]  # diff's kinds
    effect: Comparison | None = None
    role: Role = "alone"
    step: int | None = None  # the first update that it alters
    messages: list[str] = field(default_factory=list)  # diff's words for the causes
    of_evaluation: bool = False  # training is the same, and only a score, a file or a printed word is not


@dataclass(frozen=True)
class Blame:
    format: int
    verdict: Verdict
    changes: int
    trials: int  # the runs of A, B and the mixtures
    verified: bool
    patch: str | None
    culprits: list[Culprit]
    sides: tuple[str, str]
    steps_verified: int
    complete: bool  # false if a limit stopped the runs; `verified` then reaches `steps_verified`
    rounding: bool = False  # whether what was verified agrees with A but for rounding, and not bit for bit
    undecided: int = 0  # the mixtures that did not run
    notes: list[str] = field(default_factory=list)
    scale: Scale | None = None  # of the effects
    seconds: float = 0.0
    folder: str = ""
    reruns: int = 0  # the further runs in which diff explained a difference
    patch_root: str | None = None  # the folder in which `git apply` must run
    not_run: list[str] = field(default_factory=list)  # the hunks of Python that neither side executed
    untracked_reads: list[str] = field(default_factory=list)  # the files that both read, and git does not track
