"""The course of a diff: record both sides, judge, and rerun as little as the open questions need."""

import shlex
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from twinrun.diagnosis.causes.evaluation import printed
from twinrun.diagnosis.causes.residual import suspect_steps
from twinrun.diagnosis.findings import FORMAT, Candidate, Cause, Diagnosis, Kind, Line, Timing, Verdict
from twinrun.diagnosis.pair import Pair
from twinrun.diagnosis.sides import Side
from twinrun.diagnosis.unseeded import BY_CHANCE, source_of_chance, unseeded
from twinrun.diagnosis.verdict import judge
from twinrun.errors import TwinrunError
from twinrun.trace.recording.session import Options
from twinrun.trace.trace import Trace

_CHEAP_RERUN = 200  # updates
_ASPECTS: dict[str, set[Kind]] = {
    "initial weights": {"initial_weights"},
    "rows": {"data_split", "dropped_samples", "input_values", "label_alignment"},
    "model": {"architecture", "train_eval_mode", "dtype"},
    "loss": {"loss_function", "target_shape"},
    "optimizer": {"optimizer", "learning_rate", "optimizer_state", "optimized_parameters"},
}


def investigate(a: Side, b: Side, folder: Path, options: Options, say: Callable[[str], None]) -> tuple[Diagnosis, Pair]:
    traces = []
    for name, side in zip("AB", (a, b), strict=True):
        if side.command:
            say(f"running {name}: {side.text}")
        traces.append(side.trace(folder / name.lower(), options))
    pair = Pair(*traces)
    verdict, found = judge(pair)
    if (depth := _rerun_depth(pair, found)) is not None:
        reruns = {}
        for (name, trace), side in zip(pair.sides, (a, b), strict=True):
            if side.command:
                say(f"running {name} again" + (f", to update {depth:,}" if depth else ""))
                limits = replace(options, max_steps=depth or options.max_steps, snapshots=suspect_steps(pair))
                reruns[name] = side.trace(folder / f"{name.lower()}-rerun", limits)
                _learn_from_rerun(trace, reruns[name])
        verdict, found = judge(pair := Pair(*traces))
        found = _with_chance(pair, found, (a, b), reruns, folder, options)
        verdict = "different" if found else verdict
    return _report(pair, verdict, found, a, b, folder), pair


def claim_folder(folder: Path) -> None:
    if taken := [name for name in ("a", "b", "diff.json", "report.html") if (folder / name).exists()]:
        raise TwinrunError(f"{folder} already holds {taken[0]}, and nothing is overwritten. Choose another --out.")


def _rerun_depth(pair: Pair, found: list[Candidate]) -> int | None:
    """Return how many updates to repeat: 0 for all, None for no rerun."""
    if any(candidate.kind == "evaluation" for candidate in found):
        return 0
    if pair.parting is None:
        return None
    steps = [candidate.step for candidate in found if candidate.kind in BY_CHANCE]
    explained = min((c.step for c in found if c.kind not in ("step_count", "unexplained")), default=pair.common + 1)
    steps += [step for step in suspect_steps(pair) if step < explained and pair.tensors(step) is None]
    if found and pair.parting <= _CHEAP_RERUN:  # even a learning rate may be drawn at random
        steps.append(pair.parting)
    return max(*steps, 2) if steps else None


def _learn_from_rerun(trace: Trace, rerun: Trace) -> None:
    if Pair(trace, rerun).parting is None:
        trace.snapshot_folders.append(rerun.folder)
        if rerun.complete and [r.value for r in trace.readings] == [r.value for r in rerun.readings]:
            again = printed(rerun)  # what changes while the model's results do not is a timing
            trace.unsteady_lines = {line for line, numbers in printed(trace).items() if numbers != again.get(line)}


def _with_chance(
    pair: Pair,
    found: list[Candidate],
    sides: tuple[Side, Side],
    reruns: dict[str, Trace],
    folder: Path,
    options: Options,
) -> list[Candidate]:
    """Put `unseeded` in the place of the causes that a script's own rerun shows as well."""
    causes: list[Candidate] = []
    unsteady: set[Kind] = set()
    kinds = {candidate.kind for candidate in found}
    for (name, trace), side in zip(pair.sides, sides, strict=True):
        if name in reruns:
            itself = Pair(trace, reruns[name])
            how = judge(itself)[1]
            source = source_of_chance(trace, reruns[name], {candidate.kind for candidate in how})
            if how and not source and not causes and itself.parting is not None:
                limits = replace(options, max_steps=max(itself.parting, 1))
                if Pair(trace, side.trace(folder / f"{name.lower()}-same-hashes", limits, True)).parting is None:
                    source = (
                        "it depends on the order of a set of strings, or on hash(). Set PYTHONHASHSEED before Python starts, or sort the set",
                        "",
                    )
            if how:
                causes.append(unseeded(name, itself, how, source))
                unsteady |= {candidate.kind for candidate in how}
        elif "initial_weights" in kinds and (source := source_of_chance(trace, None, kinds)) and "torch" in source[0]:
            causes.append(
                Candidate(
                    "unseeded", 0, f"{name} would not agree with its own rerun: {source[0]}.", [(name, source[1])]
                )
            )
            unsteady.add("initial_weights")
    if not causes:
        return found
    first = min(candidate.step for candidate in causes)
    stable = [
        c for c in found if c.kind not in unsteady and not (c.kind in ("rng_stream", "unexplained") and c.step >= first)
    ]
    if "data_split" in unsteady or "input_values" in unsteady:
        stable = [c for c in stable if c.kind not in BY_CHANCE - {"initial_weights"}]
    merged = replace(
        causes[0], step=first, message=" ".join(c.message for c in causes), sites=[s for c in causes for s in c.sites]
    )
    return [merged, *stable]


def _report(pair: Pair, verdict: Verdict, found: list[Candidate], a: Side, b: Side, folder: Path) -> Diagnosis:
    traces = dict(pair.sides)
    causes = []
    for candidate in found:
        sites = [(name, site) for name, site in dict.fromkeys(candidate.sites) if site]
        lines = [Line(name, site, traces[name].sources.get(site, "")) for name, site in sites]
        evidence = dict(zip("ab", candidate.values, strict=True))
        causes.append(
            Cause(candidate.kind, candidate.step, candidate.message, [site for _, site in sites], evidence, lines)
        )

    kinds = {candidate.kind for candidate in found}
    same = [] if kinds & {"unseeded", "unexplained"} else [name for name, own in _ASPECTS.items() if not own & kinds]
    same = [name for name in same if name != "initial weights" or pair.same_start]
    notes = a.notes + b.notes
    notes += [
        f"{name} was stopped by {t.ending.reason}, after {len(t.steps):,} updates."
        for name, t in pair.sides
        if not t.complete
    ]
    diagnosis = Diagnosis(
        FORMAT,
        verdict,
        pair.first_divergent_step,
        (len(pair.a.steps), len(pair.b.steps)),
        causes,
        (a.text, b.text),
        same,
        (_timing(pair.a), _timing(pair.b)),
        pair.a.complete and pair.b.complete,
        pair.common,
        versions=_differing(_environment(a, pair.a), _environment(b, pair.b)),
        notes=notes,
        next_step=_next_step(a, b) if verdict == "different" else None,
        folder=str(folder),
    )
    return replace(diagnosis, settings=a.settings.differences(b.settings)) if a.settings and b.settings else diagnosis


def _timing(trace: Trace) -> Timing:
    # The first updates pay for lazy imports and allocations.
    micros = np.array([step.micros for step in trace.steps[min(3, len(trace.steps) - 1) :]]).mean(axis=0)
    return Timing(round(trace.ending.seconds, 4), *micros.round(1).tolist())


def _environment(side: Side, trace: Trace) -> dict[str, str]:
    if side.run and (stored := side.run.read_environment()):
        return stored.versions | {"threads": str(stored.threads), "device": stored.device}
    return trace.ending.environment


def _differing(ours: dict[str, str], theirs: dict[str, str]) -> dict[str, tuple[Any, Any]]:
    return {key: (value, theirs[key]) for key, value in ours.items() if theirs.get(key, value) != value}


def _next_step(a: Side, b: Side) -> str:
    texts = [side.saved.command if side.saved else side.text for side in (a, b)]
    seeds = "200" if a.run and b.run else "20"
    return shlex.join(["twinrun", "compare", *texts, "--seeds", seeds])
