"""A script that does not agree with its own rerun, and where its randomness comes from."""

from dataclasses import dataclass, replace
from itertools import zip_longest
from pathlib import Path

from twinrun.diagnosis.findings import Candidate, Kind
from twinrun.diagnosis.output import printed_numbers
from twinrun.diagnosis.pair import Pair
from twinrun.diagnosis.sources import Source
from twinrun.diagnosis.verdict import judge
from twinrun.trace.options import Options
from twinrun.trace.trace import Trace

# What chance can change from one run to the next, and how to say so.
BY_CHANCE: dict[Kind, str] = {
    "initial_weights": "its initial weights differ",
    "batch_order": "its row order differs",
    "data_split": "its training rows differ",
    "dropped_samples": "its training rows differ",
    "input_values": "its inputs differ",
    "label_alignment": "its labels differ",
    "rng_stream": "it draws other random numbers",
    "evaluation": "its score differs",
    "unexplained": "its weights differ",
}
_HASHING = "it depends on the order of a set of strings, or on hash(). Sort the set, or export PYTHONHASHSEED"


@dataclass(frozen=True)
class Rerun:
    name: str
    trace: Trace
    again: Trace | None  # None for a saved trace
    differences: list[Candidate]
    hashing: bool = False  # it agrees with itself when Python's string hashes are the same

    @staticmethod
    def make(name: str, side: Source, trace: Trace, folder: Path, limits: Options) -> "Rerun":
        """Run a side again. If it agrees with itself, `trace` gains what the rerun kept and learnt."""
        if side.command is None:
            return Rerun(name, trace, None, [])
        again = side.trace(folder / f"{name.lower()}-rerun", limits)
        itself = Pair(trace, again)
        if itself.divergence_step is None:
            trace.adopt(again)
            if again.complete and _same_results(trace, again):  # then a printed number that changed is a timing
                numbers = printed_numbers(again)
                trace.unsteady_lines = {
                    line for line, own in printed_numbers(trace).items() if own != numbers.get(line)
                }
                again.unsteady_lines = trace.unsteady_lines
        rerun = Rerun(name, trace, again, judge(itself)[1])
        # A source with no location is only a suspect: the script used that generator, but perhaps not for training.
        if rerun.differences and itself.divergence_step is not None and not (rerun.source() or ("", ""))[1]:
            limits = replace(limits, max_steps=max(itself.divergence_step, 1), snapshots=[])
            third = side.trace(folder / f"{name.lower()}-same-hashes", limits, same_hashes=True)
            return replace(rerun, hashing=Pair(trace, third).divergence_step is None)
        return rerun

    def source(self) -> tuple[str, str] | None:
        """Return a clause that names where the randomness comes from, and its location."""
        seedings = self.trace.seedings
        for first, second in zip_longest(seedings, self.again.seedings if self.again else seedings):
            if first and second and first.seed != second.seed:
                return f"its seed was {first.seed} in one run and {second.seed} in the next", first.location
        in_torch = not self.again or any(c.kind in ("initial_weights", "rng_stream") for c in self.differences)
        unseeded = sorted((s for s in seedings if s.seed is None), key=lambda s: ("torch" in s.generator) != in_torch)
        if self.hashing or not unseeded:
            return (_HASHING, "") if self.hashing else None
        generator, location = unseeded[0].generator, unseeded[0].location
        if generator.startswith("a "):
            return f"it makes {generator} without a seed", location
        seeds_later = any(s.generator == generator and s.seed is not None for s in seedings)
        return f"it draws from {generator} {'before it sets the' if seeds_later else 'without a'} seed", location

    def cause(self, kinds: set[Kind]) -> Candidate | None:
        """`kinds` are those found between the two sides."""
        source = self.source()
        found = ("changes from run to run", None) if self.name == "A" else (None, "changes from run to run")
        if self.differences:
            first = min(self.differences, key=lambda candidate: candidate.step)
            what = BY_CHANCE.get(first.kind, f"it differs in {first.kind}")
            message = (
                f"{self.name} does not agree with its own rerun: {what}{f', because {source[0]}' if source else ''}."
            )
            locations = [source[1] if source else "", *(location for _, location in first.locations[:1])]
            return Candidate("unseeded", first.step, message, [(self.name, location) for location in locations], found)
        if not self.again and "initial_weights" in kinds and source and "torch" in source[0]:
            message = f"{self.name} would not agree with its own rerun: {source[0]}."
            return Candidate("unseeded", 0, message, [(self.name, source[1])], found)
        return None


def with_chance(found: list[Candidate], reruns: list[Rerun]) -> list[Candidate]:
    """Put `unseeded` in the place of the causes that a script's own rerun shows as well."""
    causes = [cause for rerun in reruns if (cause := rerun.cause({candidate.kind for candidate in found}))]
    if not causes:
        return found
    step = min(cause.step for cause in causes)
    unsteady = {candidate.kind for rerun in reruns for candidate in rerun.differences} or {"initial_weights"}
    if unsteady & {"data_split", "input_values"}:  # with other rows each time, nothing about the rows is stable
        unsteady |= BY_CHANCE.keys() - {"initial_weights"}
    stable = [
        c for c in found if c.kind not in unsteady and not (c.kind in ("rng_stream", "unexplained") and c.step >= step)
    ]
    message, locations = (
        " ".join(cause.message for cause in causes),
        [location for cause in causes for location in cause.locations],
    )
    values = causes[0].values[0], causes[-1].values[1]
    return [Candidate("unseeded", step, message, locations, values), *stable]


def _same_results(first: Trace, second: Trace) -> bool:
    return [(r.value, r.checksum) for r in first.reads] == [(r.value, r.checksum) for r in second.reads]
