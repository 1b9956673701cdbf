"""Run B with some edits undone, and ask diff whether it trains as A does."""

import shutil
import threading
import time
import warnings
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from pathlib import Path

from twinrun.checkout.changes import Changes
from twinrun.checkout.edits import Edit
from twinrun.checkout.variant import Variant, VariantSource
from twinrun.diagnosis.api import diagnose
from twinrun.diagnosis.findings import Cause, Diagnosis
from twinrun.diagnosis.investigate import Manner
from twinrun.diagnosis.sources import Source, TraceSource
from twinrun.errors import TwinrunError
from twinrun.recording.command import Command
from twinrun.recording.options import Options
from twinrun.recording.trace import Trace

Undone = frozenset[Edit]
_PATIENCE = 10  # a mixture that takes this many times as long as A and B together is taken to loop for ever


@dataclass(frozen=True)
class Outcome:
    diagnosis: Diagnosis | None = None  # None if the mixture did not run

    @property
    def causes(self) -> list[Cause]:
        return self.diagnosis.causes if self.diagnosis else []

    @property
    def trains_as_a(self) -> bool | None:
        """Its scores and all else that it gives out count too."""
        return None if self.diagnosis is None else self.diagnosis.verdict != "different"

    @property
    def is_of_evaluation(self) -> bool:
        return bool(self.causes) and all(cause.kind == "evaluation" for cause in self.causes)

    @property
    def may_be_rounding(self) -> bool:
        """Whether the weights part before any cause is shown. Rounding that grows can then pass for one."""
        parted = self.diagnosis.first_divergent_step if self.diagnosis else None
        shown = (cause.step for cause in self.causes if cause.kind != "unexplained")
        return self.trains_as_a is False and parted is not None and all(step > max(parted, 1) for step in shown)

    @property
    def step(self) -> int:
        """The first update that shows the difference."""
        assert self.diagnosis is not None
        first = min((cause.step for cause in self.causes), default=0)
        return max(first, self.diagnosis.first_divergent_step or 0, 1)


class Trials:
    """Making it runs A and B. A horizon is the number of updates that a trial makes, or None for all."""

    def __init__(
        self,
        changes: Changes,
        sides: Sequence[VariantSource],
        folder: Path,
        limits: Options,
        on_run: Callable[[], object],
    ) -> None:
        self.changes, self._side_a, self._folder, self._on_run = changes, sides[0], folder / "trial", on_run
        self.count = 0  # of A, B and the mixtures
        self.reruns = 0  # of those again, for diff to explain a difference
        self._outcomes: dict[tuple[Undone, int | None], Outcome] = {}
        self._explained: dict[Undone, Outcome] = {}
        started = time.monotonic()
        self.a, self.b = (self._record(side, folder / name, limits) for side, name in zip(sides, "ab", strict=True))
        self._timeout = 60 + _PATIENCE * (time.monotonic() - started)
        self.limit = min((len(trace.steps) for trace in (self.a, self.b) if not trace.complete), default=None)

    @property
    def undecided(self) -> int:
        return len({undone for (undone, _), outcome in self._outcomes.items() if outcome.diagnosis is None})

    def outcome(self, undone: Undone, horizon: int | None) -> Outcome:
        if (undone, horizon) not in self._outcomes:
            self._outcomes[undone, horizon] = self._try_mixture(undone, horizon, explain=False)
        return self._outcomes[undone, horizon]

    def explain(self, undone: Undone) -> Outcome:
        """Run a mixture to its end, and let diff run both sides again as it needs to."""
        if undone not in self._explained:
            self._explained[undone] = self._try_mixture(undone, None, explain=True)
            self._outcomes.setdefault((undone, None), self._explained[undone])
        return self._explained[undone]

    def is_a_repeatable(self, horizon: int | None) -> bool:
        return bool(self._try(self.changes.a, horizon).trains_as_a)

    def _try_mixture(self, undone: Undone, horizon: int | None, explain: bool) -> Outcome:
        variant = self.changes.undoing(undone)
        edited = {edit.file for edit in undone if edit.file and edit.file.suffix == ".py"}
        # A file that not even B can compile is one that no run imports.
        if any(not _compiles(variant.read(file)) and _compiles(self.changes.b.read(file)) for file in edited):
            return Outcome()
        return self._try(variant, horizon, None if undone else self.b, explain)

    def _try(self, variant: Variant, horizon: int | None, trace: Trace | None = None, explain: bool = False) -> Outcome:
        limits = Options(min(filter(None, (horizon, self.limit)), default=None))
        source = replace(self._side_a, variant=variant)
        steps = limits.max_steps or len(self.a.steps) + 1  # one more than A's shows that a mixture trains on
        try:
            if trace is None:
                trace = self._record(
                    source, self._folder / "run", Options(steps, self._timeout, keeps_files=not horizon)
                )
                if not trace.complete and len(trace.steps) < steps:
                    return Outcome()
            if not explain:
                outcome = self._diagnose(TraceSource("A", self.a), TraceSource("B", trace), limits)
                # Only a rerun shows whether a printed number or a file is just a timing.
                if horizon or not (outcome.may_be_rounding or outcome.is_of_evaluation):
                    return outcome
            sides = _Recorded(self._side_a, self.a, self._count_rerun), _Recorded(source, trace, self._count_rerun)
            return self._diagnose(*sides, limits)
        except TwinrunError:
            return Outcome()
        finally:
            shutil.rmtree(self._folder, ignore_errors=True)

    def _diagnose(self, a: Source, b: Source, limits: Options) -> Outcome:
        return Outcome(diagnose(a, b, self._folder, limits, Manner(tests_speed=False))[0])

    def _record(self, source: Source, folder: Path, options: Options) -> Trace:
        self.count += 1
        self._on_run()
        return source.trace(folder, options)

    def _count_rerun(self) -> None:
        self.reruns += 1


@dataclass
class _Recorded:
    """A Source whose first run has been made already."""

    source: Source
    first: Trace | None
    on_rerun: Callable[[], None]

    @property
    def text(self) -> str:
        return self.source.text

    @property
    def command(self) -> Command | None:
        return self.source.command

    def trace(
        self, folder: Path, options: Options, same_hashes: bool = False, cancel: threading.Event | None = None
    ) -> Trace:
        first, self.first = self.first, None
        if first is None:
            self.on_rerun()
            return self.source.trace(folder, options, cancel=cancel)
        return deepcopy(first).cut(options.max_steps)  # diff adds to it from reruns, whose files go with this trial

    def prepare_reruns(self) -> None:
        """Its first run has loaded the libraries."""

    def profile(self, folder: Path, options: Options) -> None:
        """Blame says nothing of speed."""

    def notes(self, trace: Trace) -> list[str]:
        return []


def _compiles(source: bytes | None) -> bool:
    try:
        with warnings.catch_warnings(action="ignore"):
            compile(source or b"", "", "exec")
    except (SyntaxError, ValueError):
        return False
    return True
