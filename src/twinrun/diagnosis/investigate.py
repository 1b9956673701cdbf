"""The course of a diff: record both sides, judge, and rerun as little as the open questions need."""

import shlex
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from twinrun.diagnosis.causes.residual import suspect_steps
from twinrun.diagnosis.findings import FORMAT, Candidate, Cause, Diagnosis, Kind, Line, Timing, Verdict
from twinrun.diagnosis.pair import Pair
from twinrun.diagnosis.sources import RunSource, Source
from twinrun.diagnosis.unseeded import BY_CHANCE, Rerun, with_chance
from twinrun.diagnosis.verdict import judge
from twinrun.errors import TwinrunError
from twinrun.trace.options import Options
from twinrun.trace.records import THROUGH, WEIGHTS
from twinrun.trace.trace import Trace

_WARM_UP = 200  # updates
_ASPECTS: dict[str, set[Kind]] = {
    "initial weights": {"initial_weights"},
    "rows": {"data_split", "dropped_samples", "input_values", "label_alignment"},
    "model": {"architecture", "train_eval_mode", "dtype"},
    "loss": {"loss_function", "target_shape"},
    "optimizer": {"optimizer", "learning_rate", "optimizer_state", "optimized_parameters"},
}


def investigate(
    a: Source, b: Source, folder: Path, options: Options, say: Callable[[str], None]
) -> tuple[Diagnosis, Pair]:
    traces = []
    for name, side in zip("AB", (a, b), strict=True):
        if side.command:
            say(f"running {name}: {side.text}")
        traces.append(side.trace(folder / name.lower(), options))
    pair = Pair(*traces)
    verdict, found = judge(pair)
    if (depth := _rerun_depth(pair, found)) is not None:
        reruns = []
        for (name, trace), side in zip(pair.sides, (a, b), strict=True):
            limits = replace(options, max_steps=depth or options.max_steps, snapshots=suspect_steps(pair))
            if side.command:
                say(f"running {name} again" + (f", to update {depth:,}" if depth else ""))
            reruns.append(Rerun.make(name, side, trace, folder, limits))
        verdict, found = judge(pair := Pair(*traces))
        found = with_chance(found, reruns)
        verdict = "different" if found else verdict
    return _report(pair, verdict, found, a, b, folder), pair


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """After Ctrl-C the half-made traces go, so that the same command can be run again. After an error, logs stay."""
    before = set(folder.iterdir())
    if taken := [name for name in ("a", "b", "diff.json", "report.html") if (folder / name).exists()]:
        raise TwinrunError(f"{folder} already holds {taken[0]}, and nothing is overwritten. Choose another --out.")
    try:
        yield
    except BaseException as error:
        if not isinstance(error, Exception):
            for path in {*folder.glob("[ab]"), *folder.glob("[ab]-rerun"), *folder.glob("[ab]-same-hashes")} - before:
                shutil.rmtree(path, ignore_errors=True)
        raise


def _rerun_depth(pair: Pair, found: list[Candidate]) -> int | None:
    """Return how many updates to repeat: 0 for all, None for no rerun."""
    if any(candidate.kind == "evaluation" for candidate in found):
        return 0
    if pair.divergence_step is None:
        return None
    steps = [candidate.step for candidate in found if candidate.kind in BY_CHANCE and not _is_seeded(pair, candidate)]
    if any(candidate.kind == "data_split" for candidate in found):  # it takes whole passes to see which rows train
        steps += [stream.step_at(2 * stream.rows_per_pass) for stream in pair.streams]
    explained = min((c.step for c in found if c.kind not in ("step_count", "unexplained")), default=pair.common + 1)
    steps += [step for step in suspect_steps(pair) if step < explained and pair.tensors(step) is None]
    if found and any(s.seed is None for trace in (pair.a, pair.b) for s in trace.seedings):
        # Even a learning rate may be drawn at random.
        steps.append(pair.divergence_step)
    return max(*steps, 2) if steps else None


def _is_seeded(pair: Pair, candidate: Candidate) -> bool:
    """Two processes that set the same seeds and draw the same weights have shown that torch's generator is fixed."""
    if candidate.kind not in ("batch_order", "rng_stream") or not pair.same_start:
        return False
    seeds = [{seeding.seed for seeding in trace.seedings if "torch" in seeding.generator} for trace in (pair.a, pair.b)]
    steps = [trace.steps[min(candidate.step, len(trace.steps)) - 1] for trace in (pair.a, pair.b)]
    draws = [draw for step in steps for draw in (step.order, step.noise) if draw]
    others_drawn = any(step.streams for trace in (pair.a, pair.b) for step in trace.steps[1:])
    return seeds[0] == seeds[1] and bool(draws) and all(draw.shared for draw in draws) and not others_drawn


def _report(pair: Pair, verdict: Verdict, found: list[Candidate], a: Source, b: Source, folder: Path) -> Diagnosis:
    traces = dict(pair.sides)
    causes = []
    for candidate in found:
        parts = [(name, part) for name, location in candidate.locations for part in location.split(THROUGH)]
        locations = [(name, location) for name, location in dict.fromkeys(parts) if location]
        lines = [Line(name, location, traces[name].sources.get(location, "")) for name, location in locations]
        evidence = dict(zip("ab", candidate.values, strict=True))
        causes.append(
            Cause(
                candidate.kind,
                candidate.step,
                candidate.message,
                [location for _, location in locations],
                evidence,
                lines,
            )
        )

    kinds = {candidate.kind for candidate in found}
    same = [] if kinds & {"unseeded", "unexplained"} else [name for name, own in _ASPECTS.items() if not own & kinds]
    same = [name for name in same if name != "initial weights" or pair.same_start]
    notes = a.notes(pair.a) + b.notes(pair.b)
    notes += [
        f"{name} was stopped by {t.ending.reason}, after {len(t.steps):,} updates."
        for name, t in pair.sides
        if not t.complete
    ]
    notes += [f"In {name}, twinrun could not see {u.what}: {u.why}." for name, t in pair.sides for u in t.unseen]
    if any(unseen.what == WEIGHTS for _, trace in pair.sides for unseen in trace.unseen):
        verdict = "different"
    diagnosis = Diagnosis(
        FORMAT,
        verdict,
        pair.first_divergent_step,
        (len(pair.a.steps), len(pair.b.steps)),
        causes,
        (a.text, b.text),
        same,
        (_timing(pair.a, pair.common), _timing(pair.b, pair.common)),
        pair.a.complete and pair.b.complete,
        pair.common,
        versions=_differing(_environment(a, pair.a), _environment(b, pair.b)),
        notes=notes,
        next_step=_next_step(a, b) if verdict == "different" else None,
        folder=str(folder),
    )
    if isinstance(a, RunSource) and isinstance(b, RunSource):
        return replace(diagnosis, settings=a.run.read_settings().differences(b.run.read_settings()))
    return diagnosis


def _timing(trace: Trace, common: int) -> Timing:
    """The first updates pay for lazy imports, and for being recorded closely. Time both runs over like ones."""
    steps = trace.steps[_WARM_UP:] if common > 2 * _WARM_UP else trace.steps[min(3, common - 1) : common]
    micros = np.array([step.micros for step in steps]).mean(axis=0)
    return Timing(round(float(micros.sum()) * len(trace.steps) / 1e6, 4), *micros.round(1).tolist())


def _environment(side: Source, trace: Trace) -> dict[str, str]:
    if isinstance(side, RunSource) and (stored := side.run.read_environment()):
        return stored.versions | {"threads": str(stored.threads), "device": stored.device}
    return trace.ending.environment


def _differing(ours: dict[str, str], theirs: dict[str, str]) -> dict[str, tuple[Any, Any]]:
    return {key: (value, theirs[key]) for key, value in ours.items() if theirs.get(key, value) != value}


def _next_step(a: Source, b: Source) -> str:
    texts = [a.text, b.text]
    seeds = "200" if isinstance(a, RunSource) and isinstance(b, RunSource) else "20"
    return shlex.join(["twinrun", "compare", *texts, "--seeds", seeds])
