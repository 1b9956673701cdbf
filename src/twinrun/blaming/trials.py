"""Run B with some edits undone, and ask diff whether it trains as A does."""

import shutil
import time
import warnings
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path

from twinrun.checkout.changes import Changes
from twinrun.checkout.edits import Edit
from twinrun.checkout.variant import Variant
from twinrun.diagnosis.findings import Cause, Diagnosis
from twinrun.diagnosis.sources import Source, TraceSource
from twinrun.errors import TwinrunError
from twinrun.recording.command import Command
from twinrun.recording.options import Options
from twinrun.recording.trace import Trace

Undone = frozenset[Edit]
Diagnose = Callable[[Source, Source, Path, Options], Diagnosis]
_PATIENCE = 10  # a mixture that takes this many times as long as A and B together is taken to loop for ever


@dataclass(frozen=True)
class Outcome:
    diagnosis: Diagnosis | None = None  # None if the mixture did not run

    @property
    def causes(self) -> list[Cause]:
        """How a run is evaluated or printed is no part of how it trains."""
        return [cause for cause in self.diagnosis.causes if cause.kind != "evaluation"] if self.diagnosis else []

    @property
    def trains_as_a(self) -> bool | None:
        if self.diagnosis is None:
            return None
        return self.diagnosis.verdict != "different" or bool(self.diagnosis.causes and not self.causes)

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
        source_of: Callable[[Variant], Source],
        diagnose: Diagnose,
        folder: Path,
        limits: Options,
        on_run: Callable[[], object],
    ) -> None:
        self.changes, self._source_of, self._diagnose = changes, source_of, diagnose
        self._folder, self._on_run = folder / "trial", on_run
        self.count = 0
        self._outcomes: dict[tuple[Undone, int | None], Outcome] = {}
        started = time.monotonic()
        self.a = self._record(source_of(changes.a), folder / "a", limits)
        self.b = self._record(source_of(changes.b), folder / "b", limits)
        self._timeout = 60 + _PATIENCE * (time.monotonic() - started)
        self.limit = min((len(trace.steps) for trace in (self.a, self.b) if not trace.complete), default=None)

    @property
    def undecided(self) -> int:
        return len({undone for (undone, _), outcome in self._outcomes.items() if outcome.diagnosis is None})

    def outcome(self, undone: Undone, horizon: int | None) -> Outcome:
        if (undone, horizon) not in self._outcomes:
            variant = self.changes.undoing(undone)
            edited = {edit.file for edit in undone if edit.file and edit.file.suffix == ".py"}
            # A file that not even B can compile is one that no run imports.
            broken = any(not _compiles(variant.read(file)) and _compiles(self.changes.b.read(file)) for file in edited)
            self._outcomes[undone, horizon] = (
                Outcome() if broken else self._try(variant, horizon, None if undone else self.b)
            )
        return self._outcomes[undone, horizon]

    def is_a_repeatable(self, horizon: int | None) -> bool:
        return bool(self._try(self.changes.a, horizon).trains_as_a)

    def _try(self, variant: Variant, horizon: int | None, trace: Trace | None = None) -> Outcome:
        limits, source = Options(min(filter(None, (horizon, self.limit)), default=None)), self._source_of(variant)
        steps = limits.max_steps or len(self.a.steps) + 1  # one more than A's shows that a mixture trains on
        try:
            if trace is None:
                trace = self._record(source, self._folder / "run", Options(steps, self._timeout))
                if not trace.complete and len(trace.steps) < steps:
                    return Outcome()
            outcome = Outcome(self._diagnose(TraceSource("A", self.a), TraceSource("B", trace), self._folder, limits))
            if horizon is None and outcome.may_be_rounding:  # diff can tell, if it may run the sides again
                sides = (
                    _Recorded(self._source_of(self.changes.a), self.a, self._record),
                    _Recorded(source, trace, self._record),
                )
                return Outcome(self._diagnose(*sides, self._folder, limits))
            return outcome
        except TwinrunError:
            return Outcome()
        finally:
            shutil.rmtree(self._folder, ignore_errors=True)

    def _record(self, source: Source, folder: Path, options: Options) -> Trace:
        try:
            return source.trace(folder, options)
        finally:
            self.count += 1
            self._on_run()


@dataclass
class _Recorded:
    """A Source whose first run has been made already."""

    source: Source
    first: Trace | None
    record: Callable[[Source, Path, Options], Trace]

    @property
    def text(self) -> str:
        return self.source.text

    @property
    def command(self) -> Command | None:
        return self.source.command

    def trace(self, folder: Path, options: Options, same_hashes: bool = False) -> Trace:
        first, self.first = self.first, None
        if first is None:
            return self.record(self.source, folder, options)
        return deepcopy(first).cut(options.max_steps)  # diff adds to it from reruns, whose files go with this trial

    def notes(self, trace: Trace) -> list[str]:
        return []


def _compiles(source: bytes | None) -> bool:
    try:
        with warnings.catch_warnings(action="ignore"):
            compile(source or b"", "", "exec")
    except (SyntaxError, ValueError):
        return False
    return True
