"""Whether a run agrees with its own rerun, and if not, where its randomness comes from."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import zip_longest

from twinrun.diagnosis.facts import Fact
from twinrun.diagnosis.findings import Kind, Variation
from twinrun.diagnosis.output import unsteady_numbers
from twinrun.diagnosis.pair import Pair
from twinrun.diagnosis.untrained import have_same_bits
from twinrun.diagnosis.verdict import judge
from twinrun.recording.trace import Trace

# What chance can change from one run to the next.
BY_CHANCE: set[Kind] = {
    "initial_weights",
    "batch_order",
    "data_split",
    "dropped_samples",
    "input_values",
    "label_alignment",
    "rng_stream",
    "evaluation",
    "unexplained",
}
_SHOWS_IN: dict[Kind, str] = {
    "initial_weights": "its initial weights differ",
    "batch_order": "its row order differs",
    "data_split": "its training rows differ",
    "dropped_samples": "its training rows differ",
    "input_values": "its inputs differ",
    "label_alignment": "its labels differ",
    "rng_stream": "it draws other random numbers",
    "evaluation": "its score differs",
}
_HASHING = "it depends on the order of a set of strings, or on hash(). Sort the set, or export PYTHONHASHSEED"


@dataclass(frozen=True)
class Repeat:
    name: str
    trace: Trace
    again: Trace | None  # None for a saved trace
    differences: list[Fact]  # beyond rounding
    repeatable: bool | None = None
    hashing: bool = False  # it agrees with itself when Python's string hashes are the same
    variation: Variation | None = None

    @staticmethod
    def of(
        name: str,
        trace: Trace,
        again: Trace,
        variation_at: Callable[[int], Variation | None],
        with_same_hashes: Callable[[int], Trace],
    ) -> "Repeat":
        """If the run agrees with itself, `trace` gains what the rerun kept and showed."""
        itself = Pair(trace, again)
        if itself.divergence_step is None:
            trace.adopt(again)
            if again.complete and _results(trace) == _results(again):  # then a printed number that changed is a timing
                trace.unsteady_numbers = unsteady_numbers(trace, again)
                itself = Pair(trace, again)
        judgement = judge(itself, repeatable=False)
        beyond_rounding = [fact for fact in judgement.causes if not (fact.kind == "unexplained" and fact.by_drift)]
        repeat = Repeat(name, trace, again, beyond_rounding, judgement.verdict == "identical")
        if not repeat.repeatable and itself.divergence_step != 0 and all(map(_may_be_rounding, beyond_rounding)):
            step = itself.first_other_bits or (len(trace.steps) and 1)
            if variation := variation_at(step):
                # Rounding has grown into these, unless the script also draws without a seed.
                is_seeded = not repeat._source()[1]
                left = [
                    fact for fact in beyond_rounding if not is_seeded and fact.kind in _SHOWS_IN.keys() - {"evaluation"}
                ]
                repeat = replace(repeat, differences=left, variation=variation)
        # A source with no line is only a suspect: the script used that generator, but perhaps not for training.
        if repeat.differences and itself.divergence_step is not None and not repeat._source()[1]:
            third = with_same_hashes(max(itself.divergence_step, 1))
            return replace(repeat, hashing=Pair(trace, third).divergence_step is None)
        return repeat

    def cause(self, kinds: set[Kind]) -> Fact | None:
        """`kinds` are those found between the two sides."""
        why, location = self._source()
        first = min(self.differences, key=lambda fact: fact.step, default=None)
        seems_unseeded = not self.again and "initial_weights" in kinds and "torch" in why
        if not first and not seems_unseeded:
            return None
        lines = [location, *[line for _, line in (first.places if first else ()) if line][:1]]
        if first:
            what = _SHOWS_IN.get(first.kind, "its weights differ" if self.trace.steps else "its results differ")
            message = f"{self.name} does not agree with its own rerun: {what}{', because ' * bool(why)}{why}."
        else:
            message = f"{self.name} would not agree with its own rerun: {why}."
        return Fact("unseeded", first.step if first else 0, message, [(self.name, line) for line in lines])

    def _source(self) -> tuple[str, str]:
        """Return where the randomness comes from, and its line."""
        seedings = self.trace.seedings
        for first, second in zip_longest(seedings, self.again.seedings if self.again else seedings):
            if first and second and first.seed != second.seed:
                return f"its seed was {first.seed} in one run and {second.seed} in the next", first.location
        in_torch = not self.again or any(fact.kind in ("initial_weights", "rng_stream") for fact in self.differences)
        unseeded = sorted((s for s in seedings if s.seed is None), key=lambda s: ("torch" in s.generator) != in_torch)
        if self.hashing or not unseeded:
            return _HASHING * self.hashing, ""
        generator = unseeded[0].generator
        seeds_later = any(s.generator == generator and s.seed is not None for s in seedings)
        if generator.startswith("a "):
            return f"it makes {generator} without a seed", unseeded[0].location
        return f"it draws from {generator} {'before it sets the seed' if seeds_later else 'without a seed'}", unseeded[
            0
        ].location


def is_exact_repeat(trace: Trace, again: Trace) -> bool:
    """Whether a rerun has every bit of the first run, as far as it went."""
    pair = Pair(trace, again)
    if not trace.steps:
        return have_same_bits(pair)
    return bool(pair.common) and pair.divergence_step is None and _results(trace).startswith(_results(again)[:-1])


def _may_be_rounding(fact: Fact) -> bool:
    return fact.by_drift or fact.kind in ("unexplained", "dtype")


def with_chance(found: list[Fact], repeats: list[Repeat]) -> list[Fact]:
    """Put `unseeded` in the place of the causes that a run's own rerun shows as well."""
    causes = {repeat.name: cause for repeat in repeats if (cause := repeat.cause({fact.kind for fact in found}))}
    if not causes:
        return found
    step, message = min(fact.step for fact in causes.values()), " ".join(fact.message for fact in causes.values())
    a, b = ("changes from run to run" if side in causes else None for side in "AB")
    cause = Fact("unseeded", step, message, [place for fact in causes.values() for place in fact.places], (a, b))
    unsteady: set[Kind] = {fact.kind for repeat in repeats for fact in repeat.differences} or {"initial_weights"}
    if unsteady & {"data_split", "input_values"}:  # with other rows each time, nothing about the rows is stable
        unsteady |= BY_CHANCE - {"initial_weights"}
    downstream = ("rng_stream", "unexplained")
    return [cause] + [f for f in found if f.kind not in unsteady and not (f.kind in downstream and f.step >= step)]


def depth_in_doubt(pair: Pair, found: list[Fact]) -> int | None:
    """Return how many updates to repeat to rule out chance: 0 for all, None if chance explains none of the facts."""
    if not pair.common:
        return 0 if found and not any(pair.counts) else None
    if any(fact.kind == "evaluation" for fact in found):
        return 0
    steps = [fact.step for fact in found if fact.kind in BY_CHANCE and not _is_seeded(pair, fact)]
    if any(fact.kind == "data_split" for fact in found):  # it takes whole passes to see which rows train
        steps += [stream.step_at(2 * stream.rows_per_pass) for stream in pair.streams]
    unseeded = any(seeding.seed is None for trace in (pair.a, pair.b) for seeding in trace.seedings)
    if found and unseeded and pair.divergence_step is not None:  # even a learning rate may be drawn at random
        steps.append(pair.divergence_step)
    return max(*steps, 2) if steps else None


def _is_seeded(pair: Pair, fact: Fact) -> bool:
    """Two processes that set the same seeds and draw the same weights have shown that torch's generator is fixed."""
    if fact.kind not in ("batch_order", "rng_stream") or not pair.same_start:
        return False
    seeds = [{seeding.seed for seeding in trace.seedings if "torch" in seeding.generator} for trace in (pair.a, pair.b)]
    steps = [trace.steps[min(fact.step, len(trace.steps)) - 1] for trace in (pair.a, pair.b)]
    draws = [draw for step in steps for draw in (step.order, step.noise) if draw]
    others_drawn = any(step.streams for trace in (pair.a, pair.b) for step in trace.steps[1:])
    return seeds[0] == seeds[1] and bool(draws) and all(draw.shared for draw in draws) and not others_drawn


def _results(trace: Trace) -> str:
    return repr([(read.value, read.checksum) for read in trace.reads])  # as text, in which NaN equals NaN
