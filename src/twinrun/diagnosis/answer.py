"""Turn what a diff found into its answer."""

import shlex
from collections.abc import Iterator, Set
from typing import Any

from twinrun.common.redaction import shown
from twinrun.diagnosis.checks import data, gradients, updates
from twinrun.diagnosis.facts import DATA, MODEL, cause_of
from twinrun.diagnosis.findings import FORMAT, Diagnosis, Kind
from twinrun.diagnosis.investigate import Findings
from twinrun.diagnosis.sources import RunSource, Source, TraceSource
from twinrun.recording.records import own_line
from twinrun.recording.trace import Trace


def answer(found: Findings) -> Diagnosis:
    pair = found.pair
    judgement = found.judgement
    a, b = found.sources
    settings = (
        a.run.read_settings().differences(b.run.read_settings())
        if isinstance(a, RunSource) and isinstance(b, RunSource)
        else {}
    )
    sources = {side: trace.sources for side, trace in pair.sides}
    return Diagnosis(
        format=FORMAT,
        verdict=judgement.verdict,
        first_divergent_step=pair.first_divergent_step,
        steps=(len(found.recorded[0].steps), len(found.recorded[1].steps)),
        causes=[cause_of(fact, sources) for fact in judgement.causes],
        sides=(a.text, b.text),
        same=_same(found),
        timing=found.timing,
        complete=pair.a.complete and pair.b.complete and not found.is_interrupted,
        steps_compared=pair.common - found.offset,
        interrupted=found.is_interrupted,
        settings=settings,
        versions=_differing(found),
        notes=list(dict.fromkeys(_notes(found))),
        next_step=_next_step(a, b) if judgement.verdict == "different" and a is not b and pair.common else None,
        folder=str(found.folder),
        ranks=(pair.a.ranks, pair.b.ranks),
        repeatable=found.repeatable,
        non_finite=found.non_finite,
        offset=found.offset,
        precision=found.measurement,
        steps_shadowed=max(found.steps_shadowed - found.offset, 0),
        blind_spot=found.blind_spot or None if judgement.verdict == "rounding" else None,
        variations=found.variations,
        files=found.files,
    )


def _same(found: Findings) -> list[str]:
    """Return the parts of the program that have been shown to agree."""
    pair, judgement = found.pair, found.judgement
    kinds = {fact.kind for fact in judgement.facts}
    if pair.divergence_step is None or kinds & {"unseeded", "unexplained"}:
        return []
    programs = [(a.text, a.compiled) == (b.text, None) for _, a, b in pair.programs]
    same_operations = bool(programs) and all(programs) and judgement.explained
    shown: dict[str, tuple[bool, Set[Kind]]] = {
        "initial weights": (pair.same_start, {"initial_weights"}),
        "rows": (data.have_same_rows(pair), DATA - {"batch_order", "batch_size"}),
        "model": (same_operations or "model" in judgement.same, MODEL),
        "loss": (same_operations or "loss" in judgement.same, {"loss_function", "target_shape"}),
        "optimizer": (
            updates.rules_are_known(pair),
            {"optimizer", "learning_rate", "optimizer_state", "optimized_parameters"},
        ),
    }
    return [part for part, (is_shown, against) in shown.items() if is_shown and not against & kinds]


def _notes(found: Findings) -> Iterator[str]:
    verdict = found.judgement.verdict
    for name, source, trace in zip("AB", found.sources, found.recorded, strict=True):
        yield from source.notes(trace)
        if not trace.complete:
            yield f"{name} was stopped by {trace.ending.reason}, after {len(trace.steps):,} updates."
        for what, why in {unseen.what: unseen.why for unseen in trace.unseen}.items():
            yield f"In {name}, twinrun could not see {what} ({why}). The verdict rests on the rest."
        if skipped := [number for number, step in enumerate(trace.steps, start=1) if step.skipped]:
            yield f"{name}'s GradScaler skipped {len(skipped):,} of its updates, the first at update {skipped[0]:,}."
        if trace.format == 1 and verdict == "rounding":
            yield (
                f"{name} is a trace of format 1, so rounding rests on its first steps in full, and on the losses, rows "
                "and settings of the rest. Record it again for a check of every gradient and update."
            )
    for name, timing, trace in zip("AB", found.timing, found.recorded, strict=True):
        if timing.lines and trace.ending.environment.get("device", "cpu") != "cpu":
            yield f"{name} runs on an accelerator, so a line's time includes waiting for earlier lines' work."
    yield from _idle_settings(found)
    yield from found.notes
    if found.offset:
        yield f"B resumes from the weights that A has after update {found.offset:,}. Steps are numbered as in A."
    if found.drift == "undone":
        yield "The runs drift apart. The verdict comes from a rerun of one that was kept on the other's weights."
    if found.drift == "unsettled":
        yield (
            "The runs drift apart, and neither could be kept on the other's weights to see whether rounding alone does "
            "that. It takes a side that can be run again, and room on the disk for a few checkpoints."
        )
    if verdict == "rounding" and False in found.repeatable and not found.variations:
        names = [name for name, repeatable in zip("AB", found.repeatable, strict=True) if repeatable is False]
        subject = "The run" if found.sources[0] is found.sources[1] else "Each run" if len(names) == 2 else names[0]
        yield (
            f"{subject} differs from its own rerun in the last bits, so some operation adds in a varying order. "
            "torch.use_deterministic_algorithms(True) replaces or names those of torch."
        )


def _idle_settings(found: Findings) -> Iterator[str]:
    """A clip that never bit changes nothing here, and may on other data or in a longer run."""
    if any(fact.kind == "gradient_transform" for fact in found.judgement.facts):
        return
    a, b = found.recorded
    for name, own, others in (("B", b, a), ("A", a, b)):
        for location, action in own.ending.clips.items():
            if action not in others.ending.clips.values() and not gradients.changed_gradients(own):
                yield f"Only {name} {action} ({own_line(location)}). That has not acted yet, but may in another run."


def _differing(found: Findings) -> dict[str, tuple[Any, Any]]:
    """Return the versions, flags and environment variables that differ. A library that only one imports does not."""
    of_a, of_b = (_environment(*side) for side in zip(found.sources, found.recorded, strict=True))
    has_variables = all(trace.format > 1 for trace in found.recorded)
    names = [name for name in of_a | of_b if (name in of_a and name in of_b) or (name[0] == "$" and has_variables)]
    return {name: (of_a.get(name), of_b.get(name)) for name in names if of_a.get(name) != of_b.get(name)}


def _environment(source: Source, trace: Trace) -> dict[str, str]:
    if isinstance(source, RunSource) and (stored := source.run.read_environment()):
        variables = {name: value for name, value in trace.ending.environment.items() if name[0] == "$"}
        return variables | stored.versions | {"threads": str(stored.threads), "device": stored.device}
    own = source.command.environment if source.command else {}
    return trace.ending.environment | {f"${name}": shown(name, value) for name, value in own.items()}


def _next_step(a: Source, b: Source) -> str:
    texts = [source.saved.command if isinstance(source, TraceSource) else source.text for source in (a, b)]
    seeds = "200" if isinstance(a, RunSource) and isinstance(b, RunSource) else "20"
    return shlex.join(["twinrun", "compare", *texts, "--seeds", seeds])
